"""Selection of the symmetry and of the branches' weights, from sums of Gram matrices."""

from collections.abc import Hashable, Mapping, Sequence

from torch import Tensor

from patchguide.classifiers.base import is_l1_normalized
from patchguide.classifiers.validation import TRAIN_ONLY_FOLD, CrossValidationResult, create_folds
from patchguide.ops.linalg import center_kernel_, safe_sqrt
from patchguide.ops.precision import EPSILON
from patchguide.ops.sparse import get_values, replace_values
from patchguide.stats.calibration import fit_temperature_scaling
from patchguide.stats.ridge import compute_held_out_scores
from patchguide.stats.vector_store import VectorStore

VARIANCE_RATIOS = (0.5, 0.15, 1.5, 5.0)
"""The candidates for a branch's variance relative to the first branch's. The first is the prior."""


def select_symmetry_and_weights(
    embeddings: Mapping[str, Sequence[Tensor]],
    weights: Sequence[float | None],
    labels: list[int],
    groups: Sequence[Hashable] | None,
    seed: int,
) -> tuple[str, list[float]]:
    """Search the symmetry, then each weight, by the loss of cross-validated ridge regression.

    Args:
        embeddings: for each candidate symmetry, each branch's unweighted embeddings (N, length).
            A later candidate is selected only if it validates better.
        weights: each branch's weight, or `None` to select it. The first is not `None`.
        labels: N class indices.
        groups: N group IDs.
        seed: seeds the folds.
    """
    kernels = {name: [*map(_compute_kernel, parts)] for name, parts in embeddings.items()}
    symmetry, *other_symmetries = kernels
    targets = kernels[symmetry][0].new_tensor(labels).long().unique(return_inverse=True)[1]
    folds = targets.new_tensor(create_folds(labels, groups, seed))
    is_held_out, class_counts = folds != TRAIN_ONLY_FOLD, targets.bincount()

    def compute_weights(name: str, ratios: Sequence[float]) -> list[float]:
        variances = [float(kernel.diagonal().mean()) + EPSILON for kernel in kernels[name]]
        return [
            min(ratio * variances[0] / variance, 100) ** 0.5 if weight is None else weight
            for weight, ratio, variance in zip(weights, ratios, variances, strict=True)
        ]

    def validate_candidate(name: str, ratios: Sequence[float]) -> CrossValidationResult:
        terms = [
            w**2 * k for w, k in zip(compute_weights(name, ratios), kernels[name], strict=True)
        ]
        scores = compute_held_out_scores(sum(terms[1:], terms[0]), targets, folds)[is_held_out]
        calibration = fit_temperature_scaling(scores, targets[is_held_out], class_counts)
        scores = calibration.inverse_temperature * (scores + calibration.class_biases)
        return CrossValidationResult(scores, targets[is_held_out], calibration.loss)

    ratios = [VARIANCE_RATIOS[0]] * len(weights)
    best = validate_candidate(symmetry, ratios)
    for name in other_symmetries:
        if (result := validate_candidate(name, ratios)).is_better_than(best):
            symmetry, best = name, result
    for index in (index for index, weight in enumerate(weights) if weight is None):
        for ratio in VARIANCE_RATIOS[1:]:
            candidate = [*ratios[:index], ratio, *ratios[index + 1 :]]
            if (result := validate_candidate(symmetry, candidate)).is_better_than(best):
                ratios, best = candidate, result
    return symmetry, compute_weights(symmetry, ratios)


def _compute_kernel(embeddings: Tensor) -> Tensor:
    """Return the centered linear kernel, or for distributions the Hellinger kernel."""
    if is_l1_normalized(embeddings):
        embeddings = replace_values(embeddings, safe_sqrt(get_values(embeddings)))
    with embeddings.device:
        store = VectorStore()
    kernel = store.store_vectors(embeddings).compute_gram_matrix(embeddings)
    center_kernel_(kernel)
    return kernel
