"""Every kernel against the torch reference that it replaces."""

import inspect
import pkgutil
from importlib import import_module

import pytest
import torch
import torch.nn.functional as F

from patchguide import ops
from patchguide.ops import dispatch
from patchguide.ops.geometry import crop_or_pad
from patchguide.ops.gradients import compute_orientation_integral
from patchguide.ops.integral import compute_integral_image
from tests.helpers import DEVICES


def find_dispatched_operations():
    """Map the name of each function that `dispatch_to_kernels` decorates to that function."""
    modules = pkgutil.iter_modules(ops.__path__, "patchguide.ops.")
    return {
        name: function
        for module in modules
        for name, function in inspect.getmembers(import_module(module.name), inspect.isfunction)
        if hasattr(function, "__wrapped__") and function.__code__.co_filename == dispatch.__file__
    }


OPERATIONS = find_dispatched_operations()
IMAGE_FACTORIES = {
    "odd": lambda: torch.rand(3, 3, 37, 53),
    "narrow": lambda: torch.rand(2, 3, 3, 41),
    "1x1": lambda: torch.rand(1, 3, 1, 1),
    "flat": lambda: torch.full((2, 3, 19, 25), 0.3),
}


def get_extents(pixels):
    """Return each image's (width, height). All but the first are smaller than the batch."""
    extent = torch.tensor([pixels.shape[3], pixels.shape[2]])
    return (extent - 3 * torch.arange(len(pixels))[:, None]).clamp_min(1).float()


def to_points(pixels):
    return pixels.flatten(2).mT


def make_weights(*shape):
    """Return weights of which a fifth are zero, as for padding, but never a row's first."""
    weights = torch.rand(shape) * (torch.rand(shape) > 0.2)
    return weights.index_fill(-1, torch.tensor([0]), 1)


def generate_box_arguments(pixels, create_table):
    """Yield square and rectangular boxes, of which several leave the image."""
    extent = get_extents(pixels)
    for stride, size_count in [(1, 1), (2, 2), (3, 1)]:
        centers = (1.2 * torch.rand(len(pixels), 45, 2) - 0.1) * extent[:, None]
        sizes = 1 + 40 * torch.rand(len(pixels), 45, size_count)
        yield create_table(stride), extent, stride, centers, sizes


def generate_sift_arguments(pixels):
    return generate_box_arguments(
        pixels, lambda stride: compute_orientation_integral.__wrapped__(pixels[:, :1], stride)[0]
    )


def generate_box_mean_arguments(pixels):
    return generate_box_arguments(pixels, lambda _: compute_integral_image((pixels - 0.5) * 1000))


def generate_linear_arguments(pixels):
    yield to_points(pixels), torch.randn(5, 3), torch.randn(5)
    # Large inputs and large weights each take their own code path.
    rows = pixels.flatten().repeat(301 * 127 // pixels.numel() + 1)[: 301 * 127].view(301, 127)
    yield rows, torch.randn(201, 127), torch.randn(201)
    yield rows.view(7, 43, 127), torch.randn(201, 127)
    yield rows[:6].view(2, 3, 127), torch.randn(9001, 127)


def generate_soft_statistics_arguments(pixels):
    points = to_points(pixels)
    for cluster_count, degree, region_count in [(1, 1, 1), (5, 1, 5), (37, 2, 1), (64, 2, 5)]:
        # The logits span more than the pruning threshold.
        coefficients = 4 * torch.randn(cluster_count, 1 + 3 * degree)
        yield points, coefficients, make_weights(len(points), region_count, points.shape[1])
    # Pairs that differ in the sign of one coefficient, and a hint that does not fit at all.
    half, partners = torch.randn(32, 7), torch.arange(64).roll(32)
    for other_half in (half * torch.tensor([1, 1, -1, 1, 1, 1, 1]), torch.randn(32, 7)):
        weights = make_weights(len(points), 1, points.shape[1])
        yield points, 4 * torch.cat([half, other_half]), weights, partners


def generate_divergence_arguments(pixels):
    histograms = pixels.flatten(2).flatten(0, 1)
    histograms = histograms * (torch.rand_like(histograms) < 0.6)
    matrix = (histograms / histograms.sum(1, keepdim=True).clamp_min(1e-9)).to_sparse()
    offsets = torch.searchsorted(matrix.indices()[0], torch.arange(len(matrix) + 1))
    csr, column_count = (offsets, matrix.indices()[1], matrix.values()), matrix.shape[1]
    for adjacent_count in (0, 4):
        adjacent = torch.randint(column_count, (column_count, adjacent_count)).int()
        yield torch.randint(len(matrix), (20, 2)), adjacent, *csr, *csr


def generate_hard_statistics_arguments(pixels):
    points = to_points(pixels)
    weights = make_weights(len(points), 5, points.shape[1])
    yield points, torch.randint(7, points.shape[:2]), weights, 7


def generate_sparse_bin_arguments(pixels):
    values = pixels[:, 0].flatten(1)
    for length in (7, 1001, 2**33):
        yield (values.double() * length).long(), make_weights(*values.shape), length


def generate_resize_arguments(pixels):
    extent = torch.tensor([pixels.shape[3], pixels.shape[2]])
    sizes = torch.randint(1, 45, (len(pixels), 30))
    max_offsets = (extent - sizes[..., None]).clamp_min(0)
    corners = (torch.rand(len(pixels), 30, 2) * max_offsets).round().long()
    for output_size in (1, 7):
        yield pixels, corners, sizes, output_size


def generate_projection_arguments(pixels):
    for channel_count, axis_count, sizes, step in [(1, 3, (7, 11), 1), (3, 4, (9, 4), 3)]:
        axes, mean = torch.randn(axis_count, channel_count * 25), torch.rand(channel_count * 25)
        yield pixels[:, :channel_count], axes, mean, sizes, step


def generate_normalized_patch_arguments(pixels):
    extent = get_extents(pixels)
    for channel_count, side, level_count in [(1, 4, 1), (3, 6, 2)]:
        height, width = (max(size, side << (level_count - 1)) for size in pixels.shape[2:])
        padded = crop_or_pad(pixels[:, :channel_count], height, width)
        levels = [F.avg_pool2d(padded, 2**level).flatten(2) for level in range(level_count)]
        centers = (1.2 * torch.rand(len(pixels), 45, 2) - 0.1) * extent[:, None]
        sizes = 1 + 20 * torch.rand(len(pixels), 45)
        yield torch.cat(levels, 2), extent, centers, sizes, height, width, side, level_count


def generate_warp_arguments(pixels):
    size = min(pixels.shape[2:])
    yield pixels[:, 0, :size, :size] + 0.1, 0.999 * torch.rand(101, 2)


ARGUMENT_GENERATORS = {
    "average_blocks": lambda pixels: [(pixels, stride) for stride in (1, 3, 4)],
    "average_with_permutation": lambda pixels: [
        (each, *map(torch.randperm, pixels.shape[2:]), torch.randn(pixels.shape[3]).sign())
        for each in (pixels, pixels[0, 0])
    ],
    "compute_bin_indices": lambda pixels: [
        (to_points(pixels), torch.tensor([0.11, -0.2, 0.4]), torch.tensor([0.15, 0.3, 0.1]), 5)
    ],
    "compute_box_means": generate_box_mean_arguments,
    "compute_extrema": lambda pixels: [(pixels, get_extents(pixels))],
    "compute_hard_statistics": generate_hard_statistics_arguments,
    "compute_orientation_integral": lambda pixels: [(pixels[:, :1], s) for s in (1, 2, 3)],
    "compute_pair_divergences": generate_divergence_arguments,
    "compute_root_sift": generate_sift_arguments,
    "compute_soft_statistics": generate_soft_statistics_arguments,
    "count_sparse_bins": generate_sparse_bin_arguments,
    "find_nearest_centers": lambda pixels: [
        (to_points(pixels).flatten(0, 1), torch.rand(count, 3)) for count in (1, 5, 70)
    ],
    "gather_normalized_patches": generate_normalized_patch_arguments,
    "find_smallest": lambda pixels: [
        (torch.rand(*pixels.shape[1:3], length), count)
        for length, count in [(1, 1), (5, 5), (96, 3)]
    ],
    "linear": generate_linear_arguments,
    "normalize_blocks": lambda pixels: [(pixels - 0.3, each, False) for each in (False, True)],
    "project_dense_patches": generate_projection_arguments,
    "resize_patches": generate_resize_arguments,
    "warp_to_density": generate_warp_arguments,
}


def assert_integrals_close(actual, expected, _):
    """Compare the blocks, which may round differently by one unit. The sums accumulate that."""
    blocks = [table.diff(dim=1).diff(dim=2) for table, _ in (actual, expected)]
    torch.testing.assert_close(*blocks, atol=1, rtol=0)
    assert not actual[0][:, 0].any() and not actual[0][:, :, 0].any()
    torch.testing.assert_close(actual[1], expected[1], atol=0, rtol=1e-5)


def assert_projections_close(actual, expected, arguments):
    """Compare the patches inside the image. The other entries are unspecified."""
    pixels, _, _, sizes, step = arguments
    assert actual.shape == expected.shape
    for index, size in enumerate(sizes):
        rows, columns = (slice(max(0, n - size) // step + 1) for n in pixels.shape[2:])
        region = (..., index, rows, columns)
        assert_results_close(actual[region], expected[region], arguments)


def assert_results_close(actual, expected, _):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def assert_statistics_close(actual, expected, _):
    """A responsibility at the pruning threshold, e⁻⁷, may round to either side."""
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)


COMPARISONS = {
    "compute_orientation_integral": assert_integrals_close,
    "compute_soft_statistics": assert_statistics_close,
    "project_dense_patches": assert_projections_close,
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("image_type", IMAGE_FACTORIES)
@pytest.mark.parametrize("name", sorted({*OPERATIONS, *ARGUMENT_GENERATORS}))
def test_kernel_matches_reference(name, image_type, device, monkeypatch):
    monkeypatch.setattr("patchguide.ops.kernels.cpu_linear.IS_AMD_CPU", image_type != "narrow")
    assert name in ARGUMENT_GENERATORS, f"{name} has a kernel but no entry in ARGUMENT_GENERATORS"
    operation = OPERATIONS[name]
    for arguments in ARGUMENT_GENERATORS[name](IMAGE_FACTORIES[image_type]()):
        copies = [a.to(device, copy=True) if torch.is_tensor(a) else a for a in arguments]
        assert dispatch.can_use_kernel(copies)
        # The reference runs on the CPU, where no convolution uses reduced precision.
        expected = operation.__wrapped__(*arguments)
        actual = operation(*copies)
        actual = actual.cpu() if torch.is_tensor(actual) else tuple(t.cpu() for t in actual)
        COMPARISONS.get(name, assert_results_close)(actual, expected, arguments)
