"""Retrieval of each image's most similar images under a set of warps, in linear time."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy import ndarray
from torch import Tensor

from patchguide.ops.indexing import sample_uniform
from patchguide.ops.kernels.jit import compile_kernel, to_array
from patchguide.ops.linalg import linear

COARSE_SIZE = 16
FREQUENCY_COUNT = 9
WINDOW_SIGMA = 0.27
"""As a fraction of the image's size. Rotation and cropping move the center least."""
CELL_SIZE, PROBE_COUNT = 256, 16
"""An inverted file compares each query with about their product of images, however many exist."""
MAX_QUERY_COUNT, QUERY_CHUNK_SIZE = 1 << 17, 512


def create_warps(perturbation_count: int) -> ndarray:
    """Return affine warps (8 × count, 2, 3): the flips and quarter turns, each slightly perturbed.

    The first perturbation is the identity. The others rotate by up to 11°, scale by up to 20%
    and shift by up to 6% of the image.
    """
    samples = np.random.default_rng(0).uniform(-1, 1, (4, perturbation_count))
    samples[:, 0] = 0
    similarity, shift = np.exp(0.18 * samples[0] + 0.2j * samples[1]), 0.12 * samples[2:]
    rows = [similarity.real, -similarity.imag, shift[0], similarity.imag, similarity.real, shift[1]]
    perturbations = np.stack(rows, 1).reshape(-1, 2, 3)
    flips = np.array([np.diag([x, y]) for x in (1, -1) for y in (1, -1)])
    symmetries = np.concatenate([flips, flips[:, ::-1]])
    return (symmetries @ perturbations[:, None]).reshape(-1, 2, 3).astype(np.float32)


class CandidateIndex:
    """Ranks images by the cosine of their windowed low frequencies.

    Args:
        pyramids: N pyramids from `compute_signature`.
    """

    def __init__(self, pyramids: Sequence[ndarray]) -> None:
        self.thumbnails = torch.from_numpy(
            np.stack([each[-(COARSE_SIZE**2) :] for each in pyramids])
        )
        positions = (torch.arange(COARSE_SIZE, device="cpu") + 0.5) / COARSE_SIZE
        frequencies = torch.arange(FREQUENCY_COUNT, device="cpu")[:, None]
        window = (((positions - 0.5) / WINDOW_SIGMA).square() / -2).exp()
        cosines = torch.cos(torch.pi * frequencies * positions) * window
        basis = torch.kron(cosines, cosines)
        spectra = linear(self.thumbnails.float(), basis)
        # Partial whitening reduces the weight of the structure that all images share.
        scale = (spectra.square().mean(0) + 1) ** -0.25
        self.basis, self.references = basis * scale[:, None], F.normalize(spectra * scale)
        cell_count = len(pyramids) // CELL_SIZE
        center_ids = sample_uniform(0, len(pyramids)).argsort()
        self.centers = self.references[center_ids[: cell_count if cell_count > PROBE_COUNT else 1]]
        self.cells = self._group_by_cell(self.references, 1)

    def retrieve_candidates(
        self, image_ids: ndarray, warps: ndarray, count: int
    ) -> tuple[ndarray, ndarray]:
        """Find the most similar other images.

        Args:
            image_ids: (M,), the images to query.
            warps: (W, 2, 3), each applied to every query.
            count: the number of candidates for each image.

        Returns:
            The candidates (M, count), best first and padded with −1, and the index of the warp
            that matches each.
        """
        projection = self._compute_warped_basis(warps)
        scores = np.full((len(image_ids), count), -2, np.float32)
        candidates, warp_ids = np.full((2, len(image_ids), count), -1, np.int32)
        for start in range(0, len(image_ids), step := MAX_QUERY_COUNT // len(warps)):
            rows = slice(start, start + step)
            queries = linear(self.thumbnails[image_ids[rows]].float(), projection)
            queries = F.normalize(queries.view(-1, FREQUENCY_COUNT**2))
            outputs = scores[rows], candidates[rows], warp_ids[rows]
            for query_ids, ids in zip(
                self._group_by_cell(queries, PROBE_COUNT), self.cells, strict=True
            ):
                references = self.references[ids]
                for chunk in query_ids.split(QUERY_CHUNK_SIZE):
                    arrays = map(to_array, (linear(queries[chunk], references), chunk, ids))
                    _merge_candidates(*arrays, image_ids[rows], len(warps), *outputs)
        return candidates, warp_ids

    def _compute_warped_basis(self, warps: ndarray) -> Tensor:
        """Return (W × F², 256), which warps a thumbnail and projects it in one product."""
        shape = [len(warps), COARSE_SIZE**2, COARSE_SIZE, COARSE_SIZE]
        grid = F.affine_grid(torch.from_numpy(warps), shape, align_corners=False)
        impulses = torch.eye(shape[1], device="cpu").view(shape[1:]).expand(shape)
        responses = F.grid_sample(impulses, grid, align_corners=False).flatten(2)
        return (self.basis @ responses.mT).flatten(0, 1)

    def _group_by_cell(self, vectors: Tensor, probe_count: int) -> tuple[Tensor, ...]:
        """Return, for each center, the vectors that have it among their `probe_count` nearest."""
        count = min(probe_count, len(self.centers))
        parts = [linear(chunk, self.centers).topk(count).indices for chunk in vectors.split(8192)]
        cells = torch.cat(parts).flatten()
        sizes = cells.bincount(minlength=len(self.centers)).tolist()
        return (cells.argsort(stable=True) // count).split(sizes)


@compile_kernel
def _merge_candidates(
    similarities: ndarray,
    query_ids: ndarray,
    reference_ids: ndarray,
    image_ids: ndarray,
    warp_count: int,
    scores: ndarray,
    candidates: ndarray,
    warp_ids: ndarray,
) -> None:
    """Insert into each image's sorted list, which holds a candidate only with its best warp."""
    last = scores.shape[1] - 1
    for query, query_id in enumerate(query_ids):
        row = query_id // warp_count
        min_score = scores[row, last]
        for column in range(np.uintp(len(reference_ids))):
            score = similarities[query, column]
            if score <= min_score or reference_ids[column] == image_ids[row]:
                continue
            slot = 0
            while slot < last and candidates[row, slot] != reference_ids[column]:
                slot += 1
            if score <= scores[row, slot]:
                continue
            while slot > 0 and scores[row, slot - 1] < score:
                scores[row, slot] = scores[row, slot - 1]
                candidates[row, slot] = candidates[row, slot - 1]
                warp_ids[row, slot] = warp_ids[row, slot - 1]
                slot -= 1
            scores[row, slot], candidates[row, slot] = score, reference_ids[column]
            warp_ids[row, slot], min_score = query_id % warp_count, scores[row, last]
