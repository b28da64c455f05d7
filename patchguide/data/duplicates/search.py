"""The search for near duplicates: retrieve candidates, align them, and compare with controls.

Distinct parts in a fixture can correlate as highly as edited copies. A pair is therefore a
duplicate only if it correlates clearly more than the image does with other similar images.
"""

import math
import statistics
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy import ndarray

from patchguide.data.duplicates.alignment import align_pyramids
from patchguide.data.duplicates.retrieval import CandidateIndex, create_warps
from patchguide.data.duplicates.signature import ImageSignature
from patchguide.data.groups import find_connected_components, link_equal_keys
from patchguide.ops.precision import disable_autocast

CANDIDATE_COUNT, MAX_MATCH_COUNT = 40, 8
MIN_CORRELATION = 0.55
MIN_MARGIN, MARGIN_SLOPE = 0.5, 0.4
"""A duplicate exceeds a control correlation c by `MIN_MARGIN` + `MARGIN_SLOPE` × c in atanh."""
SELF_SHIFTS = [
    np.array([[1, 0, x], [0, 1, y]], np.float32)
    for x, y in [(0.25, 0), (0, 0.25), (0.22, 0.22), (0.22, -0.22)]
]
NOISE_CORRELATION = 0.997
"""Only images that share their noise correlate this highly."""
MIN_EDIT_DISTORTION = 0.04
"""Parts in a fixture differ by less rotation and scale than this."""
MIN_DETAIL_SIZE = 32
"""Smaller images have too little detail to tell an edited copy from a similar image."""
BASELINE_PAIR_COUNT, BASELINE_QUANTILE = 200, 0.88
MIN_ALIGNED_BASELINE = 0.35
MIN_EDITED_FRACTION = 0.03
"""If this many images have a rotated or cropped copy, the rest are searched again with warps."""
PERTURBATION_COUNT = 32

Link = tuple[int, int]


@disable_autocast
def find_duplicate_links(signatures: Sequence[ImageSignature]) -> list[Link]:
    """Return index pairs that connect the images that are identical, or edited copies.

    An edit is any combination of compression, resizing, flips, quarter turns, a change of
    brightness or contrast, and slight cropping and rotation.
    """
    links = link_equal_keys(signature.digest for signature in signatures)
    distinct = sorted(set(range(len(signatures))) - {index for _, index in links})
    if len(distinct) > 1:
        search = _NearDuplicateSearch([signatures[index] for index in distinct])
        links += [(distinct[a], distinct[b]) for a, b in search.find_links()]
    return links


class _NearDuplicateSearch:
    def __init__(self, signatures: Sequence[ImageSignature]) -> None:
        self.signatures, self.image_count = signatures, len(signatures)
        self.index = CandidateIndex([signature.pyramid for signature in signatures])
        identity = create_warps(1)[0]
        pairs = np.random.default_rng(0).integers(self.image_count, size=(BASELINE_PAIR_COUNT, 2))
        distinct_pairs = {(a, b) for a, b in pairs.tolist() if a != b}
        correlations = [self._align_pair(a, b, identity, False)[0] for a, b in distinct_pairs]
        self.baseline = float(np.quantile(correlations, BASELINE_QUANTILE))
        """What unrelated images reach. It is high if the set shows aligned parts."""

    def find_links(self) -> list[Link]:
        results = self._search_images(np.arange(self.image_count), 1, 2)
        links = [(a, b) for a, b, _ in results]
        edited_count = len({a for a, _, is_edited in results if is_edited})
        if edited_count < max(3, MIN_EDITED_FRACTION * self.image_count):
            return links
        components = np.array(find_connected_components(self.image_count, links))
        sizes = np.bincount(components)[components]
        incomplete = np.flatnonzero(sizes < np.quantile(sizes[sizes > 1], 0.75))
        incomplete = np.union1d(incomplete, np.flatnonzero(sizes == 1))
        results = self._search_images(incomplete, PERTURBATION_COUNT, 6)
        return links + [(a, b) for a, b, _ in results]

    def _search_images(
        self, image_ids: ndarray, perturbation_count: int, max_failure_count: int
    ) -> list[tuple[int, int, bool]]:
        warps = create_warps(perturbation_count)
        candidates, warp_ids = self.index.retrieve_candidates(image_ids, warps, CANDIDATE_COUNT)

        def verify_rows(rows: ndarray) -> list[tuple[int, int, bool]]:
            return [
                (int(image_ids[row]), *match)
                for row in rows
                for match in self._verify_candidates(
                    image_ids[row],
                    candidates[row, candidates[row] >= 0],
                    warps[warp_ids[row, candidates[row] >= 0]],
                    max_failure_count,
                )
            ]

        chunks = np.array_split(np.arange(len(image_ids)), 8)
        with ThreadPoolExecutor(min(4, torch.get_num_threads())) as executor:
            return [result for results in executor.map(verify_rows, chunks) for result in results]

    def _verify_candidates(
        self, image_id: int, candidates: ndarray, warps: ndarray, max_failure_count: int
    ) -> list[tuple[int, bool]]:
        """Return each duplicate among the ranked `candidates`, and whether it is warped."""
        matches: list[tuple[int, bool]] = []
        min_z = None
        for rank, (candidate, warp) in enumerate(zip(candidates.tolist(), warps, strict=True)):
            if rank - len(matches) == max_failure_count or len(matches) == MAX_MATCH_COUNT:
                break
            correlation, distortion = self._align_pair(image_id, candidate, warp, True)
            is_edited = distortion > MIN_EDIT_DISTORTION
            size = min(self.signatures[image_id].size, self.signatures[candidate].size)
            is_ambiguous = size < MIN_DETAIL_SIZE or (
                self.baseline > MIN_ALIGNED_BASELINE and not is_edited
            )
            if correlation < (NOISE_CORRELATION if is_ambiguous else MIN_CORRELATION):
                continue
            if min_z is None:
                control = self._measure_controls(image_id, candidates, warps)
                min_z = _to_fisher_z(control) + MIN_MARGIN + MARGIN_SLOPE * control
            if _to_fisher_z(correlation) > min_z:
                matches.append((candidate, is_edited))
        return matches

    def _measure_controls(self, image_id: int, candidates: ndarray, warps: ndarray) -> float:
        """Return the correlation with similar images that rank too low to be copies."""
        last = min(len(candidates), max(self.image_count // 2, 12)) - 1
        correlations = [
            self._align_pair(image_id, candidates[rank], warps[rank], False)[0]
            for rank in (last // 3, last // 2, last)
        ]
        # A periodic image also matches itself elsewhere, and so any image of the same pattern.
        pyramid = self.signatures[image_id].pyramid
        periodicity = max(
            align_pyramids(pyramid, pyramid, warp, 2, False)[0] for warp in SELF_SHIFTS
        )
        return max(statistics.median(correlations), self.baseline, periodicity)

    def _align_pair(self, a: int, b: int, warp: ndarray, stops_early: bool) -> tuple[float, float]:
        return align_pyramids(
            self.signatures[a].pyramid, self.signatures[b].pyramid, warp, 0, stops_early
        )


def _to_fisher_z(correlation: float) -> float:
    return math.atanh(min(max(correlation, 0), 0.99999))
