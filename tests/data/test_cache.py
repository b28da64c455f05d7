import numpy as np
import pytest
import torch
from PIL import Image

from patchguide.data import cache
from patchguide.data.cache import CachedImageDataset, DecodeOptions
from patchguide.data.samples import Sample
from tests.data.helpers import FAST_EXPERIMENT, make_random_array
from tests.helpers import get_exit_message, run_command
from tests.writers import FORMAT_WRITERS, write_dicom


def create_dataset(samples, **options):
    return CachedImageDataset(samples, DecodeOptions(**options), lambda height, width: 1)


def test_images_beyond_cache_capacity_are_decoded_on_access(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "CACHE_CAPACITY_BYTES", 2 * 8 * 8)
    arrays = make_random_array(5, 8, 8, high=256, dtype=np.uint8)
    paths = [tmp_path / f"{index}.png" for index in range(5)]
    for path, array in zip(paths, arrays, strict=True):
        Image.fromarray(array).save(path)
    subset = create_dataset([Sample(str(path)) for path in paths]).create_subset([4, 1])
    for path in paths:
        Image.new("L", (8, 8)).save(path)
    assert not subset[0].any()
    assert torch.equal(subset[1][0], torch.from_numpy(arrays[1]))


def test_digest_ignores_bit_depth_and_repeated_channels(tmp_path):
    array = make_random_array(8, 8, high=256, dtype=np.uint8)
    for name in ("8.png", "16.png"):
        FORMAT_WRITERS[name](tmp_path / name, array)
    Image.fromarray(array).convert("RGB").save(tmp_path / "rgb.png")
    Image.fromarray(array.reshape(4, 16)).save(tmp_path / "reshaped.png")
    names = "8.png", "16.png", "rgb.png", "reshaped.png"
    dataset = create_dataset([Sample(str(tmp_path / name)) for name in names])
    digests = [metadata.digest for metadata in dataset.metadata.values()]
    assert digests[0] == digests[1] == digests[2] != digests[3]


@pytest.mark.parametrize(
    ("group_patients", "expected"), [(True, [[1, 2, 3, 4], [5]]), (False, [[1, 2, 3], [4], [5]])]
)
def test_group_ids_are_transitive(group_patients, expected, tmp_path):
    # (pixel value, group, patient): each of the first four rows shares one field with the next.
    rows = [(1, None, "a"), (1, "g", "b"), (2, "g", "c"), (3, None, "c"), (4, None, "g")]
    samples = [Sample(str(tmp_path / "missing.png"), group="g")]
    for index, (value, group, patient) in enumerate(rows):
        write_dicom(tmp_path / f"{index}.dcm", np.full((4, 4), value, np.uint16), PatientID=patient)
        samples.append(Sample(str(tmp_path / f"{index}.dcm"), group=group))
    group_ids = create_dataset(samples, group_patients=group_patients).compute_group_ids()
    groups = [[i for i in group_ids if group_ids[i] == key] for key in set(group_ids.values())]
    assert sorted(groups) == expected


def test_unreadable_files_are_all_reported_and_can_be_skipped(writable_directory, tmp_path):
    for name in ("level/x.png", "checked/y.jpg"):
        (writable_directory / name).write_text("not an image")
    arguments = "train", tmp_path / "run", f"data.root={writable_directory}"
    message = get_exit_message(*arguments)
    assert all(text in message for text in ("x.png", "y.jpg", "data.skip_unreadable=true"))
    run = run_command(*arguments, FAST_EXPERIMENT, "data.skip_unreadable=true")
    assert run.metrics["images"]["unreadable"] == 2
