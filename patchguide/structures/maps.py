"""Maps that several stages derive from a batch of images. Each is computed once for the batch."""

from torch import Tensor

from patchguide.ops.color import average_blocks, to_opponent_colors
from patchguide.ops.gradients import compute_orientation_integral
from patchguide.ops.integral import compute_box_means, compute_integral_image
from patchguide.ops.sift import compute_root_sift
from patchguide.structures.images import Images
from patchguide.structures.patches import Patches

COLOR_STRIDE = 4
COLOR_QUANTIZATION_LEVELS = 1 << 13


def get_orientation_integral(images: Images, stride: int) -> tuple[Tensor, Tensor]:
    """Return the result of `compute_orientation_integral` for `images`."""
    return images.get_or_compute(
        f"orientations/{stride}", lambda: compute_orientation_integral(images.grey, stride)
    )


def get_block_colors(images: Images) -> Tensor:
    """Return the opponent colors (B, C, H // 4, W // 4) of blocks of `COLOR_STRIDE` pixels."""
    return images.get_or_compute(
        "block_colors", lambda: to_opponent_colors(average_blocks(images.pixels, COLOR_STRIDE))
    )


def sample_sift(
    images: Images, centers: Tensor, sizes: Tensor, stride: int
) -> tuple[Tensor, Tensor]:
    """Return RootSIFT (B, N, 128) and the mean gradient magnitude (B, N) of boxes."""
    table, unit = get_orientation_integral(images, stride)
    descriptors, magnitudes = compute_root_sift(table, images.extent, stride, centers, sizes)
    return descriptors, magnitudes * unit[:, None]


def sample_colors(images: Images, patches: Patches) -> Tensor:
    """Return the mean opponent colors (B, N, C) of `patches`."""
    table = images.get_or_compute(
        "color_integral",
        lambda: compute_integral_image(get_block_colors(images) * COLOR_QUANTIZATION_LEVELS),
    )
    sizes = patches.sizes[..., None]
    means = compute_box_means(table, images.extent, COLOR_STRIDE, patches.centres, sizes)
    return means / COLOR_QUANTIZATION_LEVELS
