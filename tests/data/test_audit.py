import shutil

from tests.data.helpers import FAST_EXPERIMENT, to_uint8_array
from tests.helpers import make_striped_image, run_command
from tests.writers import FORMAT_WRITERS


def test_mixed_intensity_scales_are_reported(writable_directory, tmp_path, capsys):
    for index in range(4):
        pixels = to_uint8_array(make_striped_image(0))
        FORMAT_WRITERS["12.tif"](writable_directory / "level" / f"{index}.tif", pixels)
    run_command("train", tmp_path / "run", f"data.root={writable_directory}", FAST_EXPERIMENT)
    assert "different scales" in capsys.readouterr().out


def test_label_conflicts_and_test_set_leaks_are_reported(
    writable_directory, image_directory, tmp_path, capsys
):
    shutil.copy(image_directory / "level" / "0.png", writable_directory / "checked" / "copy.png")
    arguments = f"data.root={writable_directory}", f"data.test={image_directory}", FAST_EXPERIMENT
    run_command("train", tmp_path / "run", *arguments)
    output = capsys.readouterr().out
    assert "1 images have duplicates with conflicting labels" in output
    assert "24 test images are also training images" in output
