import pytest
import torch

from tests.helpers import run_command, write_dataset


@pytest.fixture(scope="session")
def image_directory(tmp_path_factory):
    """Three classes of eight images. Tests must not modify it."""
    torch.manual_seed(1)
    return write_dataset(tmp_path_factory.mktemp("images"))


@pytest.fixture(scope="session")
def training_run(image_directory, tmp_path_factory):
    """The default training run on `image_directory`."""
    return run_command("train", tmp_path_factory.mktemp("run"), f"data.root={image_directory}")
