"""Principal components on which flips and quarter turns act as signed permutations."""

import torch
from torch import Tensor

from patchguide.ops.symmetry import Symmetry

MAX_ANISOTROPY = 0.02
"""The part of the variance by which a transposition may move the mean of isotropic data."""


def decompose_symmetric(
    covariance: Tensor, permutations: Tensor, component_count: int
) -> tuple[Tensor, Tensor, Symmetry]:
    """Decompose a covariance within each invariant subspace of a group.

    Args:
        covariance: (D, D), which the group leaves unchanged.
        permutations: (1 or 3, D), the group's generators.
        component_count: K.

    Returns:
        The variances (K,), the components (K, D), and the group's action on the projections.
    """
    identity = torch.eye(len(covariance), device=covariance.device)
    matrices = [identity[permutation] for permutation in permutations]
    parities = (
        [(1,), (-1,)]
        if len(matrices) == 1
        else [(1, 1, 1), (1, 1, -1), (-1, -1, 1), (-1, -1, -1), (1, -1)]
    )
    # The shift separates a subspace's null directions from those outside it.
    shift = covariance.diagonal().mean() + 1e-12
    candidates = []
    for parity in parities:
        projector = identity
        for sign, matrix in zip(parity, matrices, strict=False):
            projector = projector @ (identity + sign * matrix) / 2
        variances, vectors = torch.linalg.eigh(
            projector @ (covariance + shift * identity) @ projector
        )
        rank = round(float(projector.trace()))
        for variance, vector in zip(
            variances.flip(0)[:rank].tolist(), vectors.T.flip(0), strict=False
        ):
            # A component that is odd in one axis comes with its transpose.
            orbit = [vector, vector[permutations[2]]] if len(parity) == 2 else [vector]
            candidates.append((variance, orbit))
    selected: list[Tensor] = []
    for _, orbit in sorted(candidates, key=lambda candidate: -candidate[0]):
        if len(selected) + len(orbit) <= component_count:
            selected += orbit
    # If only a pair is left for the last slot, a zero component fills it.
    components = torch.stack(selected + [0 * identity[0]] * (component_count - len(selected)))
    actions = torch.stack([components @ matrix @ components.T for matrix in matrices])
    actions += 1e-3 * torch.eye(component_count, device=covariance.device)
    indices = actions.abs().argmax(2, keepdim=True)
    symmetry = Symmetry(indices[..., 0], actions.gather(2, indices)[..., 0].sign())
    return ((components @ covariance) * components).sum(1), components, symmetry


def is_isotropic(image_means: Tensor, total_variance: Tensor, transposition: Tensor) -> bool:
    """Return whether images prefer no axis, as far as their mean descriptors (N, D) can show."""
    differences = image_means - image_means[:, transposition]
    sampling_error = differences.var(0, correction=0).sum() / len(differences)
    anisotropy = differences.mean(0).square().sum()
    return bool(anisotropy <= 3 * sampling_error + MAX_ANISOTROPY * total_variance)
