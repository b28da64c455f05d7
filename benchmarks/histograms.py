"""Sparse histograms against their reference formulas, on the scenes at a height of 128."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from scipy.spatial.distance import cdist

from benchmarks.common import (
    Table,
    create_argument_parser,
    load_dataset,
    measure_runtime,
    print_table,
)
from patchguide import Model, Preparation
from patchguide.classifiers import SVM, Nearest
from patchguide.descriptors import Pixels
from patchguide.encoders import Histogram
from patchguide.samplers import Dense
from tests import literal

GRID = (4,) * 8
REFERENCE_QUERY_COUNT = 2


def format_row(name: str, seconds: float, reference_seconds: float, agreement: str) -> list[object]:
    runtimes = f"{seconds * 1e6:.1f} µs", f"{reference_seconds * 1e6:.0f} µs"
    return [name, *runtimes, f"{reference_seconds / seconds:.0f}", agreement]


@torch.no_grad()
def main() -> None:
    options = create_argument_parser(__doc__).parse_args()
    images, class_names = load_dataset(options.data / "scenes")
    model = Model(Dense(), Pixels(), Histogram(), SVM(), Preparation(128, "height"))
    model.to(options.device).fit(images[::10], class_names[::10])
    images = [model.preparation([image]).pixels[0] for image in images]
    rows: Table = [["", "patchguide", "reference", "ratio", "agreement"]]

    def compute_reference_histogram(image: torch.Tensor) -> torch.Tensor:
        indices = literal.compute_bin_indices(image, model.sampler.sizes, model.descriptor.pca)
        return indices.bincount(minlength=4**8) / len(indices)

    seconds, embeddings = measure_runtime(lambda: model.encode(images), 2)
    reference_seconds, expected = measure_runtime(
        lambda: torch.stack([compute_reference_histogram(image) for image in images[::100]]), 2
    )
    histograms = embeddings.to_dense()
    overlap = histograms[::100].minimum(expected).sum(1).min()
    runtimes = seconds / len(images), reference_seconds / len(expected)
    rows.append(format_row("encoding, per image", *runtimes, f"{overlap:.2%} of patches"))

    train_histograms, queries = histograms[::2], histograms[1::2]
    reference_queries = queries[:REFERENCE_QUERY_COUNT]
    labels = [index % 2 for index in range(len(train_histograms))]

    def compute_scipy_distances() -> torch.Tensor:
        # The Jensen-Shannon distance is the square root of half the Jeffrey divergence.
        train_array = train_histograms.double().cpu().numpy()
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            parts = pool.map(
                lambda query: cdist(query[None], train_array, "jensenshannon"),
                reference_queries.cpu().numpy(),
            )
            return torch.cat([torch.from_numpy(part) for part in parts])

    def compute_dense_hdm() -> torch.Tensor:
        return torch.tensor(
            [[literal.compute_hdm(h, g, GRID) for g in train_histograms] for h in reference_queries]
        )

    for distance, reference in [("jeffrey", compute_scipy_distances), ("hdm", compute_dense_hdm)]:
        classifier = Nearest(distance, grid=GRID).fit(train_histograms.to_sparse(), labels)
        search = partial(classifier.neighbours, queries.to_sparse())
        seconds, (_, indices) = measure_runtime(search, 2)
        reference_seconds, distances = measure_runtime(reference)
        is_equal = indices[:REFERENCE_QUERY_COUNT, 0].tolist() == distances.argmin(1).tolist()
        pair_count = len(queries) * len(train_histograms)
        runtimes = seconds / pair_count, reference_seconds / distances.numel()
        agreement = "same neighbors" if is_equal else "DIFFERENT neighbors"
        rows.append(format_row(f"{distance}, per pair", *runtimes, agreement))
    print_table(rows)


if __name__ == "__main__":
    main()
