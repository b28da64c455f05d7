"""Renders attribution maps, patch positions and nearest neighbors as images."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from patchguide.evaluation.examples import Example, Explanation, explain_examples
from patchguide.model.attribution import Attribution
from patchguide.structures.grouping import chunk_sequence

IMAGE_SIZE = 320
NEIGHBOR_IMAGE_SIZE = 210
POSITIVE_COLOR = (255, 110, 0)
NEGATIVE_COLOR = (0, 120, 255)
DEFAULT_GRID_SIZE = 10
MAX_DRAWN_PATCHES = 5000
PNG_DIRECTORY = "pictures"
PNG_BATCH_SIZE = 32


def render_explanation(explanation: Explanation) -> dict[str, Image.Image]:
    """Return whichever of `evidence`, `neighbours` and `patches` apply to the example's model."""
    attribution, sampler = explanation.attribution, explanation.example.model.sampler
    images = {}
    if attribution.votes is not None:
        images["evidence"] = render_attribution_overlay(attribution)
    if explanation.neighbor_images:
        images["neighbours"] = concatenate_horizontally(
            [to_pil_image(image, NEIGHBOR_IMAGE_SIZE) for image in explanation.neighbor_images]
        )
    if not sampler.is_exhaustive:
        grid_size = getattr(sampler, "grid", DEFAULT_GRID_SIZE)
        images["patches"] = render_patch_density(attribution, grid_size)
    return images


def write_explanation_pngs(output_directory: Path, examples: Mapping[int, Example]) -> None:
    """Write `pictures/<row>_<name>_<type>.png`. The keys of `examples` are row indices, from 0."""
    directory = output_directory / PNG_DIRECTORY
    directory.mkdir(exist_ok=True)
    for indices in chunk_sequence(list(examples), PNG_BATCH_SIZE):
        explanations = explain_examples([examples[index] for index in indices])
        for index, explanation in zip(indices, explanations, strict=True):
            stem = re.sub(r"[^\w.-]", "_", Path(examples[index].prediction.sample.path).stem)[:50]
            for image_type, image in render_explanation(explanation).items():
                image.save(directory / f"{index + 1:05}_{stem}_{image_type}.png", compress_level=1)


def to_pil_image(image: Tensor, size: int = IMAGE_SIZE) -> Image.Image:
    """Convert `image` (C, H, W) in [0, 1] to RGB, resized so that its longer side is `size`."""
    pixels = image.clamp(0, 1).mul_(255).round_().byte()
    result = Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).cpu().numpy())
    scale = size / max(result.size)
    output_size = max(1, round(result.width * scale)), max(1, round(result.height * scale))
    return result.resize(output_size, Image.Resampling.BILINEAR).convert("RGB")


def render_attribution_overlay(attribution: Attribution) -> Image.Image:
    """Return the grayscale image, tinted orange for positive attribution and blue for negative."""
    heatmap = attribution.map()
    heatmap = heatmap / heatmap.abs().max().clamp_min(1e-12)
    colors = heatmap.new_tensor([POSITIVE_COLOR, NEGATIVE_COLOR])[..., None, None] / 255
    tint = colors[0].where(heatmap > 0, colors[1])
    background = 0.15 + 0.7 * attribution.image.mean(0)
    return to_pil_image(torch.lerp(background, tint, 0.8 * heatmap.abs()))


def render_patch_density(
    attribution: Attribution, grid_size: int = DEFAULT_GRID_SIZE
) -> Image.Image:
    """Return the patch count of each grid cell, next to the patch centers (Bai et al., Fig. 2)."""
    centers = attribution.centres[: attribution.main_patch_count]
    positions = centers / centers.new_tensor(attribution.image.shape[:0:-1])
    counts_image = to_pil_image(0.55 * attribution.image)
    centers_image = to_pil_image(attribution.image)
    _draw_cell_counts(counts_image, positions, grid_size)
    _draw_dots(centers_image, positions[:: 1 + len(positions) // MAX_DRAWN_PATCHES])
    return concatenate_horizontally([counts_image, centers_image])


def concatenate_horizontally(images: Sequence[Image.Image], gap: int = 6) -> Image.Image:
    """Return `images` in a row, top-aligned, `gap` white pixels apart."""
    width = sum(image.width + gap for image in images) - gap
    result, left = Image.new("RGB", (width, max(image.height for image in images)), "white"), 0
    for image in images:
        result.paste(image, (left, 0))
        left += image.width + gap
    return result


def _draw_dots(image: Image.Image, positions: Tensor) -> None:
    """Draw a red 3 × 3 square on `image` in place, at each of `positions` (N, 2) in [0, 1]."""
    size = np.array(image.size)
    centers = (positions.cpu().numpy() * size).astype(int)
    x, y = (centers[..., None] + [-1, 0, 1]).clip(0, size[:, None] - 1).swapaxes(0, 1)
    mask = np.zeros((image.height, image.width), bool)
    mask[y[:, :, None], x[:, None]] = True
    image.paste("red", mask=Image.fromarray(mask))


def _draw_cell_counts(image: Image.Image, positions: Tensor, grid_size: int) -> None:
    """Draw the grid on `image` in place, with the count of `positions` (N, 2) in each cell."""
    x, y = (positions * grid_size).long().clamp(0, grid_size - 1).T
    width, height = image.width / grid_size, image.height / grid_size
    draw = ImageDraw.Draw(image)
    font_size = int(max(6, min(13, 0.4 * width, 0.7 * height)))
    for cell, count in enumerate((y * grid_size + x).bincount(minlength=grid_size**2).tolist()):
        left, top = cell % grid_size * width, cell // grid_size * height
        draw.rectangle((left, top, left + width, top + height), outline=(170, 170, 170))
        mask = _render_text_mask(str(count), font_size)
        corner = round(left + (width - mask.width) / 2), round(top + (height - mask.height) / 2)
        image.paste((255, 255, 0), corner, mask)


@lru_cache(maxsize=1024)
def _render_text_mask(text: str, font_size: int) -> Image.Image:
    """Return `text`, centered in an alpha mask. Cached, because cells have few distinct counts."""
    mask = Image.new("L", (font_size * len(text), 2 * font_size))
    center = mask.width / 2, mask.height / 2
    ImageDraw.Draw(mask).text(center, text, 255, ImageFont.load_default(font_size), "mm")
    return mask
