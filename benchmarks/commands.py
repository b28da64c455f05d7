"""The commands' start-up, one prediction and a paper's sweep, beside an earlier checkout's."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import ROOT, create_argument_parser, measure_runtime, print_table

PREDICTION_SCRIPT = """
import sys, timeit, torch, patchguide
model, images = patchguide.load(sys.argv[1]).to(sys.argv[3]), [patchguide.read_image(sys.argv[2])]
with torch.no_grad():
    print(sorted(timeit.repeat(lambda: model(images).cpu(), number=1, repeat=101))[50])
"""


def run_python(checkout: Path, *arguments: object, **variables: str) -> tuple[float, str]:
    """Return the seconds and the output of a Python process that imports `checkout`'s package."""
    environment = {**os.environ, "PYTHONPATH": str(checkout), **variables}
    # An installed package has its bytecode cached.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, *map(str, arguments)]
    return measure_runtime(
        lambda: subprocess.check_output(command, cwd=checkout, env=environment, text=True)
    )


def measure_checkout(
    checkout: Path, data: Path, device: str, names: list[str], sweep_keys: list[str]
) -> dict[str, float]:
    """Return the seconds of each measurement."""
    seconds = {}
    with tempfile.TemporaryDirectory() as directory:
        run, device_key = Path(directory, "run"), f"device={device}"
        keys = f"data.root={data / 'scenes'}", "split.train=50", device_key, f"hydra.run.dir={run}"
        if "train" in names:
            seconds["import torch"] = min(
                run_python(checkout, "-c", "import torch") for _ in "abc"
            )[0]
            cache = {"NUMBA_CACHE_DIR": str(Path(directory, "kernels"))}
            seconds["train.py, first run"] = run_python(checkout, "train.py", *keys, **cache)[0]
            seconds["train.py"] = run_python(checkout, "train.py", *keys, **cache)[0]
            metrics = json.loads((run / "metrics.json").read_text())
            seconds["its seconds.total"] = total = metrics["seconds"]["total"]
            seconds["the rest"] = seconds["train.py"] - total - seconds["import torch"]
            arguments = run / "model.safetensors", min(data.glob("scenes/*/*")), device
            output = run_python(checkout, "-c", PREDICTION_SCRIPT, *arguments, **cache)[1]
            seconds["one warm prediction"] = float(output)
        if "table2" in names:
            keys = (
                f"data.root={data / 'caltech4'}",
                device_key,
                f"hydra.sweep.dir={directory}/sweep",
            )
            seconds["paper=table2"], output = run_python(
                checkout, "train.py", "paper=table2", *keys, *sweep_keys
            )
            print(output)
    return seconds


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--baseline", type=Path, help="the directory of another commit's files")
    parser.add_argument("--only", nargs="+", default=["train", "table2"])
    parser.add_argument("--keys", nargs="+", default=[], help="overrides that shorten the sweep")
    options = parser.parse_args()
    checkouts = {"this": ROOT} | ({"baseline": options.baseline} if options.baseline else {})
    columns = [
        measure_checkout(
            checkout.resolve(), options.data.resolve(), options.device, options.only, options.keys
        )
        for checkout in checkouts.values()
    ]
    rows = [[name, *(f"{column[name]:.4g}" for column in columns)] for name in columns[0]]
    print_table([["seconds", *checkouts], *rows])


if __name__ == "__main__":
    main()
