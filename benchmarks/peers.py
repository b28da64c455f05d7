"""End-to-end jobs built from other libraries: from file paths to predictions, on all cores.

Each takes training paths, their labels and test paths. Images are gray and at most 256 pixels.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import faiss
import numpy as np
from sklearn.decomposition import PCA
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from benchmarks import vlfeat

CORE_COUNT = len(os.sched_getaffinity(0))
Paths = Labels = Sequence[str]


def map_in_parallel(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    cv2.setNumThreads(1)
    with threadpool_limits(1), ThreadPoolExecutor(CORE_COUNT) as pool:
        return list(pool.map(function, items))


def read_grayscale(path: str) -> np.ndarray:
    image = cv2.imread(path, cv2.IMREAD_GRAYSCALE)
    factor = 256 / max(image.shape)
    if factor >= 1:
        return image
    return cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)


def to_root_sift(descriptors: np.ndarray) -> np.ndarray:
    return np.sqrt(descriptors / np.maximum(descriptors.sum(1, keepdims=True), 1e-9))


def sample_rows(arrays: Sequence[np.ndarray], row_count: int) -> np.ndarray:
    """Draw about `row_count` rows. Arrays of equal length give the same indices in every call."""
    generator, rows_per_array = np.random.default_rng(0), -(-row_count // len(arrays))
    return np.concatenate([a[generator.permutation(len(a))[:rows_per_array]] for a in arrays])


def run_opencv_words(
    train_paths: Paths, labels: Labels, test_paths: Paths, use_detector: bool = True
) -> Labels:
    """RootSIFT at 500 keypoints, 1,000 words by faiss, and an RBF SVM on square roots.

    The keypoints are the detector's strongest or, which is more accurate, random upright ones.
    """
    random_points, train_count = np.random.default_rng(0).random((500, 3)), len(train_paths)

    def compute_descriptors(path: str) -> np.ndarray:
        image, sift = read_grayscale(path), cv2.SIFT_create(500)
        if use_detector:
            descriptors = sift.detectAndCompute(image, None)[1]
        else:
            points = (random_points * (*image.shape[::-1], 4) + (0, 0, 4)).tolist()
            descriptors = sift.compute(image, [cv2.KeyPoint(*point, 0) for point in points])[1]
        if descriptors is None or not len(descriptors):
            return np.zeros((1, 128), np.float32)
        return to_root_sift(descriptors)

    descriptors = map_in_parallel(compute_descriptors, [*train_paths, *test_paths])
    kmeans = faiss.Kmeans(128, 1000, niter=20, min_points_per_centroid=1)
    kmeans.train(sample_rows(descriptors[:train_count], 100_000))
    words = kmeans.index.search(np.concatenate(descriptors), 1)[1][:, 0]
    chunks = np.split(words, np.cumsum([len(d) for d in descriptors])[:-1])
    embeddings = np.sqrt([np.bincount(chunk, minlength=1000) / len(chunk) for chunk in chunks])
    return SVC(C=10).fit(embeddings[:train_count], labels).predict(embeddings[train_count:])


def run_vlfeat_fisher(train_paths: Paths, labels: Labels, test_paths: Paths) -> Labels:
    """Dense RootSIFT (stride 6, cells 4 to 10), PCA 64 and position, 128 Gaussians, linear SVM."""

    def compute_descriptors(path: str) -> tuple[np.ndarray, np.ndarray]:
        image = read_grayscale(path).astype(np.float32)
        descriptors, positions = vlfeat.compute_dense_sift(image, 6, (4, 6, 8, 10))
        return to_root_sift(descriptors), positions - 0.5

    def apply_pca(descriptors: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return np.hstack([(descriptors - pca.mean_) @ pca.components_.T, positions])

    def encode_image(path: str) -> np.ndarray:
        points = apply_pca(*(cache.get(path) or compute_descriptors(path)))
        return mixture.compute_fisher_vector(points)

    # The descriptors that the codebook is fitted on are computed only once.
    subset = train_paths[:: -(-len(train_paths) // 200)]
    cache = dict(zip(subset, map_in_parallel(compute_descriptors, subset), strict=True))
    sample = [sample_rows(part, 40_000) for part in zip(*cache.values(), strict=True)]
    pca = PCA(64).fit(sample[0])
    mixture = vlfeat.Mixture(apply_pca(*sample), 128, max_iterations=10, thread_count=CORE_COUNT)
    embeddings = np.stack(map_in_parallel(encode_image, [*train_paths, *test_paths]))
    X_train, X_test = embeddings[: len(train_paths)], embeddings[len(train_paths) :]
    svm = OneVsRestClassifier(SVC(C=10, kernel="precomputed")).fit(X_train @ X_train.T, labels)
    return svm.predict(X_test @ X_train.T)
