"""Everything that is measured on a CUDA GPU: its tests, the encoding rate, jobs and a sweep."""

import subprocess
import sys

import torch
import torch.nn.functional as F
from torchvision.models import resnet18

from benchmarks.common import (
    ROOT,
    create_argument_parser,
    load_dataset,
    measure_runtime,
    print_table,
)
from patchguide import Model, default_stages

IMAGE_COUNT, RESNET_BATCH_SIZE = 8192, 512


@torch.no_grad()
def measure_rates(images: list[torch.Tensor], labels: list[str]) -> dict[str, float]:
    """Return the images per second, of images that are on the device."""
    model = Model(**default_stages(), symmetry="auto").cuda().fit(images[::2], labels[::2])
    stack = torch.cat([F.interpolate(image[None, :1].float(), 256) for image in images]).byte()
    stack = stack[torch.arange(IMAGE_COUNT) % len(stack)].cuda()
    layout = torch.channels_last
    torch.backends.cudnn.benchmark = True
    network = resnet18().eval().to("cuda", torch.float16, memory_format=layout)
    batch = torch.rand(RESNET_BATCH_SIZE, 3, 224, 224).to("cuda", torch.half, memory_format=layout)
    jobs = {
        "default, 256 × 256": lambda: model.encode(stack),
        "ResNet-18 in float16, 224 × 224": lambda: [
            network(batch) for _ in range(IMAGE_COUNT // RESNET_BATCH_SIZE)
        ],
    }
    return {name: IMAGE_COUNT / measure_runtime(job, 4)[0] for name, job in jobs.items()}


def main() -> None:
    data = create_argument_parser(__doc__).parse_args().data.resolve()
    if not torch.cuda.is_available():
        sys.exit("Error: torch finds no CUDA device")
    rates = measure_rates(*load_dataset(data / "scenes"))
    rows = [[name, f"{rate:,.0f}"] for name, rate in rates.items()]
    print_table([[torch.cuda.get_device_name(), "images per second"], *rows])
    for arguments in (
        ["pytest", "-k", "cuda"],
        ["benchmarks.jobs", data, "--device", "cuda", "--only", "default", "accurate", "bai2012"],
        ["benchmarks.commands", data, "--device", "cuda"],
    ):
        subprocess.run([sys.executable, "-m", *arguments], cwd=ROOT, check=True)


if __name__ == "__main__":
    main()
