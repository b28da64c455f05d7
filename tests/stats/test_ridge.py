import numpy as np
import torch
from sklearn.kernel_ridge import KernelRidge
from sklearn.utils.class_weight import compute_sample_weight

from patchguide.stats.ridge import REGULARIZATION, compute_held_out_scores


def test_held_out_scores_match_refitting_scikit_learn_for_each_fold():
    labels = torch.tensor([0] * 30 + [1] * 12 + [2] * 8)
    points = torch.randn(50, 20) + 2 * torch.eye(3, 20)[labels]
    points -= points.mean(0)
    kernel, folds = points @ points.T, torch.arange(50) % 5 - 1
    scores = compute_held_out_scores(kernel, labels, folds)

    matrix = (kernel / kernel.diagonal().mean() + 1).double().numpy()
    targets, weights = np.eye(3)[labels], compute_sample_weight("balanced", labels.numpy())
    for fold in range(4):
        test = (folds == fold).numpy()
        reference = KernelRidge(alpha=REGULARIZATION, kernel="precomputed")
        reference.fit(matrix[~test][:, ~test], targets[~test], weights[~test])
        expected = reference.predict(matrix[test][:, ~test])
        np.testing.assert_allclose(scores[test], expected, atol=1e-3)
