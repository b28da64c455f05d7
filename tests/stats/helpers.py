import torch


def make_blobs(point_count, center_count, center_std, dimension=8):
    """Return points (N, D) with unit variance around random centers."""
    centers = torch.randn(center_count, dimension) * center_std
    indices = torch.randint(center_count, (point_count,))
    return centers[indices] + torch.randn(point_count, dimension)
