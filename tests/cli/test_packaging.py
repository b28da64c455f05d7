"""The commands in a fresh process: imports, plugins and the wheel."""

import os
import subprocess
import sys
import zipfile

import pytest

from tests.helpers import ROOT, RunResult, get_exit_message


def test_library_imports_neither_hydra_nor_matplotlib():
    code = (
        "import patchguide, sys; patchguide.load; print({'hydra', 'matplotlib'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("program", "arguments", "exit_status", "expected_output", "excluded_modules"),
    [
        ("train", "--help", 0, "gaussians: 128", "torch numpy"),
        ("train", "data.rot=x", 1, "unknown key data.rot", "torch numpy"),
        ("evaluate", "--help", 0, "checkpoint: null", "torch numpy"),
        ("train", "data.root={root}", 0, "accuracy", "sklearn kornia torchvision pydicom"),
        (
            "evaluate",
            "checkpoint={checkpoint} data.root={root}/level/0.png",
            0,
            "1 images in",
            "sklearn matplotlib kornia torchvision pydicom scipy.sparse scipy.stats",
        ),
    ],
)
def test_command_imports_only_required_modules(
    program,
    arguments,
    exit_status,
    expected_output,
    excluded_modules,
    training_run,
    image_directory,
    tmp_path,
):
    arguments = [
        argument.format(checkpoint=training_run.model_path, root=image_directory)
        for argument in arguments.split()
    ]
    result = subprocess.run(
        [sys.executable, "-X", "importtime", ROOT / f"{program}.py", *arguments],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == exit_status, result.stderr[-2000:]
    assert expected_output in (result.stderr if exit_status else result.stdout)
    imported_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "hydra" in imported_modules
    assert not imported_modules & set(excluded_modules.split())


def test_plugin_stage_sweeps_saves_and_reloads(image_directory, tmp_path):
    plugins = f"plugins=[{ROOT / 'docs' / 'examples' / 'bright.py'}]"
    root = f"data.root={image_directory}"

    def run_script(name, *arguments):
        command = [sys.executable, ROOT / name, root, plugins, *arguments]
        subprocess.run(command, cwd=tmp_path, check=True)

    sweep = "-m sampler=bright sampler.power=1,2 encoder.gaussians=8 hydra/launcher=joblib"
    run_script("train.py", *sweep.split(), "hydra.sweep.dir=sweep")
    checkpoint = f"checkpoint={tmp_path / 'sweep' / '1' / 'model.safetensors'}"
    assert "plugins=" in get_exit_message("evaluate", tmp_path / "a", checkpoint, root)
    run_script("evaluate.py", checkpoint, "hydra.run.dir=b")
    assert RunResult(tmp_path / "b").metrics["accuracy"] == 1


def test_wheel_trains_outside_checkout(image_directory, tmp_path):
    build_command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build_command, cwd=ROOT, check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    code = "from patchguide.cli import defaults, train; print(defaults.CONFIG_DIRECTORY); train()"
    # These keys need few kernels, which a new installation has to compile.
    keys = f"data.root={image_directory}", "experiment=baseline32", "data.group_duplicates=false"
    output = subprocess.check_output(
        [sys.executable, "-c", code, *keys],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(tmp_path / "site")},
        text=True,
    )
    assert str(tmp_path / "site" / "patchguide" / "conf") in output
    assert list(tmp_path.glob("outputs/*/*/model.safetensors"))
