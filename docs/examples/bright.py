"""A sampler that prefers bright regions."""

import torch
import torch.nn.functional as F

import patchguide
from patchguide.samplers.budget import Budgeted


@patchguide.register("sampler", "bright")
class Bright(Budgeted):
    def __init__(self, patches=500, sizes=(16, 32, 64), power=1.0, seed=0):
        super().__init__(patches=patches, sizes=sizes, seed=seed)
        self.power = power  # each argument is kept under its own name, to be saved

    def sample(self, images, describe):
        # A batch is padded, so each image's own 8 × 8 grid is looked up.
        steps = (torch.arange(8, device=images.device) + 0.5) / 8
        positions = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), 2)
        padded_size = positions.new_tensor(images.pixels.shape[:1:-1])
        grid = 2 * positions * images.extent[:, None, None] / padded_size - 1
        brightness = F.grid_sample(images.grey, grid, align_corners=False)[:, 0]
        return self.in_cells(images, brightness.clamp_min(0.01) ** self.power, self.table)
