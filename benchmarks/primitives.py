"""Dense SIFT and k-means against those of other libraries, each on all cores."""

from functools import partial

import faiss
import torch
from kornia.feature import DenseSIFTDescriptor
from sklearn import cluster

from benchmarks import peers, vlfeat
from benchmarks.common import create_argument_parser, load_dataset, measure_runtime, print_table
from patchguide import Images
from patchguide.descriptors import Sift
from patchguide.engine.executor import BatchExecutor
from patchguide.engine.memory import estimate_batch_size
from patchguide.ops.color import to_float
from patchguide.samplers import Dense, Even
from patchguide.stats.kmeans import KMeans
from patchguide.structures.grouping import chunk_sequence

STRIDE, CELL_SIZES = 6, (4, 6, 8, 10)
WORD_COUNT, MAX_ITERATIONS = 1000, 20
BYTES_PER_IMAGE = 10 << 20


@torch.no_grad()
def main() -> None:
    options = create_argument_parser(__doc__).parse_args()
    scenes = load_dataset(options.data / "scenes")[0]
    square_scenes = [image for image in scenes if image.shape == (1, 256, 256)]
    images = to_float(torch.stack(square_scenes[:200])).to(options.device)
    sampler = Dense([4 * cell_size for cell_size in CELL_SIZES], STRIDE)

    def describe_batch(batch: Images) -> None:
        Sift()(batch, sampler(batch))

    def run_patchguide_sift() -> None:
        batch_size = estimate_batch_size(images.device, BYTES_PER_IMAGE)
        batch_indices = chunk_sequence(range(len(images)), batch_size)
        with BatchExecutor(options.device) as executor:
            batches = executor.create_iterable(
                batch_indices, lambda indices: Images(images[list(indices)]), describe_batch
            )
            list(batches)

    def run_kornia_sift() -> None:
        for cell_size in CELL_SIZES:
            module = DenseSIFTDescriptor(spatial_bin_size=cell_size, stride=STRIDE)
            module.to(options.device)
            for batch in images.split(8):
                module(batch)

    sift_functions = {
        "patchguide": run_patchguide_sift,
        "VLFeat": partial(
            peers.map_in_parallel,
            lambda array: len(vlfeat.compute_dense_sift(array, STRIDE, CELL_SIZES)),
            images[:, 0].cpu().numpy(),
        ),
        "kornia": run_kornia_sift,
    }
    rows = [["dense SIFT, 256 × 256", "ms per image", ""]]
    for name, function in sift_functions.items():
        rows.append([name, f"{1000 * measure_runtime(function, 2)[0] / len(images):.2f}", ""])

    points = Sift()(images, Even(500)(images)).values.flatten(0, 1)
    point_array = points.cpu().numpy()

    def run_faiss_kmeans() -> object:
        kmeans = faiss.Kmeans(128, WORD_COUNT, niter=MAX_ITERATIONS)
        kmeans.train(point_array)
        return kmeans.centroids

    kmeans_functions = {
        "patchguide": lambda: (
            KMeans(WORD_COUNT, MAX_ITERATIONS, 0).fit(points).cluster_centers.cpu()
        ),
        "faiss": run_faiss_kmeans,
        "scikit-learn": lambda: (
            cluster.KMeans(WORD_COUNT, max_iter=MAX_ITERATIONS).fit(point_array).cluster_centers_
        ),
    }
    rows.append([f"k-means, {len(points):,} points", "seconds", "inertia"])
    for name, function in kmeans_functions.items():
        seconds, centers = measure_runtime(function)
        inertia = sum(
            torch.cdist(chunk, torch.as_tensor(centers)).amin(1).square().sum()
            for chunk in points.cpu().split(10_000)
        )
        rows.append([name, f"{seconds:.2f}", f"{inertia:.0f}"])
    print_table(rows)


if __name__ == "__main__":
    main()
