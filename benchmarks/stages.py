"""Each stage against the roofline limit or its peer, then the Python API and the commands."""

import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.common import (
    ROOT,
    Table,
    create_argument_parser,
    load_dataset,
    measure_runtime,
    print_table,
)
from patchguide import Images, Model, default_stages
from patchguide.descriptors import Sift
from patchguide.engine.executor import BatchExecutor
from patchguide.engine.memory import estimate_batch_size
from patchguide.network.registry import STAGE_REGISTRY, build_stage
from patchguide.ops.color import to_float
from patchguide.ops.linalg import linear
from patchguide.samplers import Dense, Even, Sampler
from patchguide.structures.grouping import chunk_sequence

IMAGE_COUNT = 192
DEVICE_IMAGE_COUNT = 4096


class StageBenchmark:
    """Holds the scenes, a subset of them at three sizes, and the device's peak rates."""

    def __init__(self, data_directory: Path, device: str) -> None:
        self.root, self.device = data_directory / "scenes", device
        self.scenes, names = load_dataset(self.root)
        self.labels = torch.tensor([sorted(set(names)).index(name) for name in names])
        indices = torch.randperm(len(names))[:IMAGE_COUNT].tolist()
        indices.sort(key=lambda index: self.scenes[index].shape[1:])
        images = [to_float(self.scenes[index]).to(device) for index in indices]
        self.images_by_size = {
            "64": [F.interpolate(image[None], 64, mode="area")[0] for image in images],
            "256": [F.interpolate(image[None], 256, mode="area")[0] for image in images],
            "mixed": images,
        }
        matrix, buffer = torch.rand(2048, 2048, device=device), torch.rand(1 << 26, device=device)
        self.flops = 2 * 2048**3 / measure_runtime(lambda: linear(matrix, matrix), 5)[0]
        self.bandwidth = 2 * buffer.nbytes / measure_runtime(lambda: buffer.mul_(1.0), 5)[0]

    def create_batches(self, size: str, sampler: Sampler | None = None) -> list[Images]:
        """Return batches of the size that a model with `sampler` and SIFT would use."""
        images = self.images_by_size[size]
        pixel_count = images[0].numel()
        patch_count = (sampler or Even()).estimate_patch_count(pixel_count)
        bytes_per_image = Sift().estimate_memory(pixel_count, patch_count)
        batch_size = estimate_batch_size(images[0].device, bytes_per_image)
        return [
            Images.from_images(chunk, [index % 4 for index in range(len(chunk))])
            for chunk in chunk_sequence(images, batch_size)
        ]

    def measure_time_per_image(self, batches: list, function: Callable) -> float:
        """Return the milliseconds per image, with the batches processed in parallel."""
        with BatchExecutor(self.device) as executor:
            results = executor.create_iterable(
                [[index] for index in range(len(batches))],
                lambda indices: batches[indices[0]],
                lambda batch: function(batch) is None,
            )
            return 1000 * measure_runtime(lambda: list(results), 2)[0] / sum(map(len, batches))

    def benchmark_stage(self, stage_type: str, name: str) -> list[object]:
        """Return the table row of the stage `name`, with its constructor's defaults."""
        stage = build_stage(stage_type, {"name": name}).to(self.device)
        even, sift = Even().to(self.device), Sift(6 if name == "histogram" else 64).to(self.device)
        sift.fit(self.create_batches("256"), even)
        sampler = Dense() if name == "pixels" else even

        def create_inputs(size: str) -> list:
            batches = self.create_batches(size, stage if stage_type == "sampler" else sampler)
            return [sift(b, even(b)) if stage_type == "encoder" else b for b in batches]

        def apply_stage(batch: Images) -> object:
            if stage_type == "encoder":
                return stage(batch)
            uncached = Images(batch.pixels, batch.shapes)
            return stage(uncached, sift if stage_type == "sampler" else sampler(uncached))

        fit_arguments = {"sampler": [sift], "descriptor": [sampler], "encoder": []}[stage_type]
        fit_seconds = measure_runtime(partial(stage.fit, create_inputs("256"), *fit_arguments))[0]
        milliseconds = {
            size: self.measure_time_per_image(create_inputs(size), apply_stage)
            for size in self.images_by_size
        }
        batch = create_inputs("256")[0]
        with FlopCounterMode(display=False) as counter:
            result = apply_stage(batch)
        inputs = batch.values if stage_type == "encoder" else batch.pixels
        output = getattr(result, "centres", result.values if stage_type == "descriptor" else result)
        byte_count = inputs.nbytes + (output.values() if output.is_sparse else output).nbytes
        min_seconds = max(counter.get_total_flops() / self.flops, byte_count / self.bandwidth)
        return [
            f"{stage_type}={name}",
            f"{fit_seconds:.2f}",
            *(f"{value:#.3g}" for value in milliseconds.values()),
            f"{milliseconds['256'] / (1000 * min_seconds / len(batch)):.0f}",
        ]

    def benchmark_interfaces(self) -> Table:
        """Time the default model from Python and from the commands."""
        model = Model(**default_stages(), symmetry="auto").to(self.device)
        images = (255 * torch.stack(self.images_by_size["256"])).byte()
        images = images[torch.arange(DEVICE_IMAGE_COUNT) % IMAGE_COUNT]
        with tempfile.TemporaryDirectory() as directory:

            def run_command(program: str, *arguments: str) -> None:
                if "--help" not in arguments:
                    arguments += f"device={self.device}", f"hydra.run.dir={directory}/{program}"
                subprocess.run(
                    [sys.executable, ROOT / f"{program}.py", *arguments],
                    capture_output=True,
                    check="typo=1" not in arguments,
                )

            train = partial(run_command, "train")
            evaluate = partial(run_command, "evaluate", f"checkpoint={directory}/train")
            count, single_path = f"{len(self.scenes):,}", next(self.root.glob("*/*"))
            jobs = {
                f"Python: fit {count}": (lambda: model.fit(self.scenes, self.labels), 1),
                f"Python: predict {count}": (lambda: model(self.scenes), 1),
                f"Python: encode {DEVICE_IMAGE_COUNT:,} of 256 × 256, on the device": (
                    lambda: model.encode(images),
                    2,
                ),
                "Python: predict one, warm": (lambda: model(self.scenes[:1]), 20),
                "train.py --help": (lambda: train("--help"), 2),
                "train.py, a mistyped key": (lambda: train("typo=1"), 2),
                f"train.py on {count}": (lambda: train(f"data.root={self.root}"), 1),
                f"evaluate.py on {count}": (lambda: evaluate(f"data.root={self.root}"), 1),
                "evaluate.py on one": (lambda: evaluate(f"data.root={single_path}"), 2),
            }
            rows = [[name, f"{measure_runtime(*job)[0]:.3f}"] for name, job in jobs.items()]
        return [["default model", "seconds"], *rows]


@torch.no_grad()
def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--only", nargs="+", default=["stages", "peers", "interfaces"])
    options = parser.parse_args()
    torch.manual_seed(0)
    warnings.filterwarnings("ignore", module="sklearn")
    benchmark = StageBenchmark(options.data, options.device)
    print(f"{benchmark.flops / 1e9:.0f} GFLOP/s, {benchmark.bandwidth / 1e9:.0f} GB/s")
    if "stages" in options.only:
        size_columns = [f"{size}, ms" for size in benchmark.images_by_size]
        rows = [
            benchmark.benchmark_stage(stage_type, name)
            for stage_type in ("sampler", "descriptor", "encoder")
            for name in STAGE_REGISTRY[stage_type]
        ]
        print_table([["", f"fit {IMAGE_COUNT}, s", *size_columns, "times the limit"], *rows])
    if "peers" in options.only:
        # Imported here because the other tables do not need the peer libraries.
        from benchmarks.stage_peers import benchmark_peers

        print_table(benchmark_peers(benchmark))
    if "interfaces" in options.only:
        print_table(benchmark.benchmark_interfaces())


if __name__ == "__main__":
    main()
