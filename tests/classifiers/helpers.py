import math

import torch

GRID = (3, 4, 2, 3)


def make_histograms(count, sparsity=0.6):
    """Return distributions over `GRID`, in which about the fraction `sparsity` of bins is zero."""
    counts = torch.rand(count, math.prod(GRID)) ** 4
    counts *= torch.rand_like(counts) > sparsity
    counts[:, 0] += 0.01
    return counts / counts.sum(1, keepdim=True)


def make_labeled_blobs(count=90, dimension=10):
    """Return points of three overlapping classes, and their labels."""
    labels = torch.arange(count) % 3
    return torch.randn(count, dimension) + 1.5 * torch.eye(3, dimension)[labels], labels
