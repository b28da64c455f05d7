"""Extremely randomized trees, fitted by scikit-learn and applied as tensors."""

import numpy as np
import torch
from torch import Tensor

from patchguide.structures.module import FittableModule

MAX_DEPTH = 16
MIN_SAMPLES_LEAF = 20


class ExtraTrees(FittableModule):
    """Maps points (..., D) to class probabilities (..., classes), with balanced class weights.

    Args:
        tree_count: the number of trees.
        seed: seeds the splits.

    >>> points = torch.linspace(0, 1, 200)[:, None]
    >>> ExtraTrees(5).fit(points, (points[:, 0] > 0.5).long())(points[[0, -1]]).argmax(1)
    tensor([0, 1])
    """

    roots: Tensor
    split_features: Tensor
    thresholds: Tensor
    child_nodes: Tensor
    """(nodes, 2): the left and right child. A leaf points to itself."""
    leaf_probabilities: Tensor

    def __init__(self, tree_count: int, seed: int = 0) -> None:
        super().__init__(
            "roots", "split_features", "thresholds", "child_nodes", "leaf_probabilities"
        )
        self.tree_count, self.seed = tree_count, seed

    def fit(self, points: Tensor, labels: Tensor) -> "ExtraTrees":
        """Fit to `points` (N, D) with class indices `labels` (N,)."""
        from sklearn.ensemble import ExtraTreesClassifier

        forest = ExtraTreesClassifier(
            self.tree_count,
            max_depth=MAX_DEPTH,
            min_samples_leaf=MIN_SAMPLES_LEAF,
            class_weight="balanced",
            n_jobs=torch.get_num_threads(),
            random_state=self.seed % 2**32,
        ).fit(points.detach().cpu().numpy(), labels.cpu().numpy())
        trees = [estimator.tree_ for estimator in forest.estimators_]
        roots = np.cumsum([0] + [tree.node_count for tree in trees[:-1]])

        def to_tensor(parts: list[np.ndarray], dtype: torch.dtype = torch.int64) -> Tensor:
            return torch.from_numpy(np.concatenate(parts)).to(dtype).to(points.device)

        children = [np.stack([tree.children_left, tree.children_right], 1) for tree in trees]
        children = [np.where(c < 0, np.arange(len(c))[:, None], c) for c in children]
        self.child_nodes = to_tensor([c + root for c, root in zip(children, roots, strict=True)])
        self.roots = to_tensor([roots])
        self.split_features = to_tensor([tree.feature for tree in trees]).clamp_min(0)
        self.thresholds = to_tensor([tree.threshold for tree in trees], torch.float32)
        self.leaf_probabilities = to_tensor([tree.value[:, 0] for tree in trees], torch.float32)
        return self

    def forward(self, points: Tensor) -> Tensor:
        self.check_fitted()
        nodes = self.roots.expand(*points.shape[:-1], -1)
        for _ in range(MAX_DEPTH):
            values = points.gather(-1, self.split_features.take(nodes))
            nodes = self.child_nodes.take(2 * nodes + (values > self.thresholds.take(nodes)))
        return self.leaf_probabilities[nodes].mean(-2)
