"""Direct implementations of Deselaers et al.'s formulas. The benchmarks time these too."""

import torch
import torch.nn.functional as F


def project_patches(image, sizes, pca, output_size=15):
    """Unfold, resize and project every patch of one (C, H, W) image."""
    parts = []
    for size in sizes:
        patches = F.unfold(image[None], size)[0].T.reshape(-1, len(image), size, size)
        resized = F.interpolate(patches, output_size, mode="area").flatten(1)
        parts.append((resized - pca.mean) @ pca.principal_components.T)
    return torch.cat(parts)


def compute_bin_indices(image, sizes, pca, bin_count=4, alpha=1.5, with_positions=True):
    """Return the flat histogram bin of every patch of one (C, H, W) image."""
    half_widths = alpha * pca.explained_variance.sqrt()
    normalized = (project_patches(image, sizes, pca) + half_widths) / (2 * half_widths)
    if with_positions:
        height, width = image.shape[1:]
        positions = [
            torch.cartesian_prod(
                (torch.arange(height - size + 1) + size / 2) / height,
                (torch.arange(width - size + 1) + size / 2) / width,
            ).flip(1)
            for size in sizes
        ]
        normalized = torch.cat([normalized, torch.cat(positions).to(normalized.device)], 1)
    steps = (normalized * bin_count).floor().clamp(0, bin_count - 1).long()
    return (steps * bin_count ** torch.arange(steps.shape[1], device=steps.device).flip(0)).sum(1)


def compute_jeffrey_terms(h, g):
    total = (h + g).clamp_min(1e-30)
    return torch.xlogy(h, 2 * h / total) + torch.xlogy(g, 2 * g / total)


def compute_jeffrey_divergence(h, g):
    """Equation 2."""
    return compute_jeffrey_terms(h, g).sum()


def compute_hdm(h, g, grid):
    """Equation 3 over every bin of the dense grid."""
    h, g = h.view(grid), g.view(grid)
    min_costs = compute_jeffrey_terms(h, g)
    for axis, bin_count in enumerate(grid):
        for h_start, g_start in ((0, 1), (1, 0)):
            costs = compute_jeffrey_terms(
                h.narrow(axis, h_start, bin_count - 1), g.narrow(axis, g_start, bin_count - 1)
            )
            min_costs.narrow(axis, h_start, bin_count - 1).clamp_(max=costs)
    return min_costs.sum()
