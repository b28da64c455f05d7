"""Single stages against their counterparts in other libraries, for `benchmarks.stages`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import cv2
import torch
from sklearn.linear_model import LogisticRegressionCV
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from benchmarks import peers, vlfeat
from benchmarks.common import Table, measure_runtime
from patchguide import Model, default_stages
from patchguide.classifiers import SVM, LogLinear, Nearest
from patchguide.encoders import Fisher
from patchguide.samplers import DoG
from patchguide.stats import mixture

if TYPE_CHECKING:
    from benchmarks.stages import StageBenchmark


def benchmark_peers(benchmark: "StageBenchmark") -> Table:
    device, scenes, labels = benchmark.device, benchmark.scenes, benchmark.labels
    model = Model(**default_stages()).to(device).fit(scenes[::10], labels[::10])
    embeddings, y_train = model.encode(scenes), labels[::2].numpy()
    train_embeddings, test_embeddings = embeddings[::2].contiguous(), embeddings[1::2].contiguous()
    X_train, X_test = train_embeddings.cpu().numpy(), test_embeddings.cpu().numpy()
    features = [
        model.descriptor(batch, model.sampler(batch, model.descriptor)).values
        for batch in benchmark.create_batches("256")
    ]
    points = torch.cat(features).flatten(0, 1)[:50_000]
    fisher = Fisher().to(device).fit(features)
    peer_mixture = vlfeat.Mixture(points[::5].cpu().numpy().copy(), 128, 2, peers.CORE_COUNT)
    arrays = [(255 * image[0]).byte().cpu().numpy() for image in benchmark.images_by_size["256"]]
    dog = DoG().to(device)
    search = GridSearchCV(
        OneVsRestClassifier(SVC(kernel="precomputed")), {"estimator__C": [1, 5, 25]}
    )
    truncated_embeddings = train_embeddings[:, :2000].contiguous()
    nearest = Nearest("euclidean").to(device).fit(train_embeddings, y_train)

    def measure_seconds(function: Callable, repeat_count: int = 1) -> float:
        return measure_runtime(function, repeat_count)[0]

    def measure_stage_seconds(batches: list, stage: Callable) -> float:
        return benchmark.measure_time_per_image(batches, stage) * len(arrays) / 1000

    comparisons = {
        "dog; OpenCV": (
            measure_stage_seconds(benchmark.create_batches("256", dog), dog),
            lambda: peers.map_in_parallel(lambda array: cv2.SIFT_create(500).detect(array), arrays),
        ),
        "fisher; VLFeat": (
            measure_stage_seconds(features, fisher),
            lambda: peers.map_in_parallel(
                peer_mixture.compute_fisher_vector, list(torch.cat(features).cpu().numpy())
            ),
        ),
        "mixture; scikit-learn": (
            measure_seconds(lambda: mixture.GaussianMixture(128, 10).fit(points)),
            lambda: GaussianMixture(
                128, covariance_type="diag", max_iter=10, init_params="k-means++"
            ).fit(points.cpu().numpy()),
        ),
        "svm; LIBSVM": (
            measure_seconds(
                lambda: SVM().to(device).fit(train_embeddings, y_train)(test_embeddings)
            ),
            lambda: search.fit(X_train @ X_train.T, y_train).predict(X_test @ X_train.T),
        ),
        "loglinear; scikit-learn": (
            measure_seconds(lambda: LogLinear().to(device).fit(truncated_embeddings, y_train)),
            lambda: LogisticRegressionCV(Cs=[20, 300, 4000]).fit(
                truncated_embeddings.cpu().numpy(), y_train
            ),
        ),
        "nearest; scikit-learn": (
            measure_seconds(partial(nearest, test_embeddings), 2),
            partial(KNeighborsClassifier(1).fit(X_train, y_train).predict, X_test),
        ),
    }
    rows: Table = [["stage; peer", "patchguide, s", "peer, s", "ratio"]]
    for name, (seconds, run_peer) in comparisons.items():
        peer_seconds = measure_seconds(run_peer)
        ratio = peer_seconds / seconds
        rows.append([name, f"{seconds:.2f}", f"{peer_seconds:.2f}", f"{ratio:.1f}"])
    return rows
