import shutil

import pytest


@pytest.fixture
def writable_directory(image_directory, tmp_path):
    """A copy of `image_directory` that a test may modify."""
    return shutil.copytree(image_directory, tmp_path / "images")
