import json

import pytest
import torch
from safetensors.torch import load_file, save_file

import patchguide
from patchguide import ImageStatistics, InputError, Model, PatchBranch
from patchguide.classifiers import SVM
from patchguide.descriptors import Pixels, Sift
from patchguide.encoders import VLAD, Fisher, Mean
from patchguide.model import checkpoint
from patchguide.samplers import Dense, Even
from tests.helpers import ROOT, make_striped_dataset

MEANS_KEY = "network.branches.main.encoder.mixture.means"


def create_branched_model():
    # The names are not in alphabetical order, which a checkpoint must preserve.
    branches = {
        "pixels": PatchBranch(Dense([8], step=8), Pixels(3), VLAD(3), weight=0.5),
        "extrema": ImageStatistics(mean_color=False, weight=2.0),
        "mean": PatchBranch(None, Sift(5), Mean()),
    }
    return Model(Even(40), Sift(8), Fisher(4), SVM(), extra_branches=branches)


@pytest.fixture(scope="module")
def fitted_model():
    torch.manual_seed(0)
    images, labels = make_striped_dataset(3)
    return create_branched_model().fit(images, ["cab"[label] for label in labels])


@pytest.fixture
def model_path(fitted_model, tmp_path):
    patchguide.save(fitted_model, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def copy_with_edited_header(source_path, target_path, edit_header):
    """Copy a safetensors file, with the same data and a header that `edit_header` modifies."""
    contents = source_path.read_bytes()
    data_offset = 8 + int.from_bytes(contents[:8], "little")
    header = json.loads(contents[8:data_offset])
    edit_header(header)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    target_path.write_bytes(len(text).to_bytes(8, "little") + text + contents[data_offset:])
    # safetensors itself still accepts the file.
    load_file(target_path)
    return target_path


def test_branches_survive_save_and_load(fitted_model, model_path):
    loaded, images = patchguide.load(model_path), make_striped_dataset(1)[0]
    assert list(loaded.extra_branches) == ["pixels", "extrema", "mean"]
    assert repr(loaded) == repr(fitted_model)
    assert [branch.weight for branch in loaded.extra_branches.values()] == [0.5, 2.0, 1.0]
    assert loaded.extra_branches["mean"].sampler is None
    assert torch.equal(loaded.encode(images), fitted_model.encode(images))
    assert torch.equal(loaded(images), fitted_model(images))


def test_load_state_dict_restores_classes(fitted_model):
    model = create_branched_model()
    assert model.classes == []
    model.load_state_dict(fitted_model.state_dict())
    assert model.classes == ["a", "b", "c"]


@pytest.mark.parametrize(
    "edit_header",
    [
        lambda header: header[MEANS_KEY].update(dtype="I32"),
        lambda header: header[MEANS_KEY]["shape"].reverse(),
        lambda header: header.update({MEANS_KEY + "_": header.pop(MEANS_KEY)}),
    ],
    ids=["dtype", "shape", "name"],
)
def test_checksum_covers_tensor_metadata(edit_header, model_path, tmp_path):
    patchguide.load(copy_with_edited_header(model_path, tmp_path / "unchanged", lambda _: None))
    with pytest.raises(InputError, match=r"edited: .*checksum"):
        patchguide.load(copy_with_edited_header(model_path, tmp_path / "edited", edit_header))


def test_changed_dtype_in_format_1_is_rejected(tmp_path):
    source_path = ROOT / "tests" / "released" / "1" / "models" / "29_fisher.safetensors"
    tensors = load_file(source_path)
    keys = [key for key, each in tensors.items() if each.dtype == torch.float32 and each.numel()]
    assert len(keys) > 10
    for index, key in enumerate(keys):
        path = copy_with_edited_header(
            source_path, tmp_path / str(index), lambda header, k=key: header[k].update(dtype="I32")
        )
        with pytest.raises(InputError, match=f"damaged: the tensor {key} has dtype torch.int32"):
            patchguide.load(path)


def test_error_names_damaged_or_foreign_file(model_path, tmp_path):
    contents = model_path.read_bytes()
    (tmp_path / "truncated").write_bytes(contents[:-100])
    (tmp_path / "flipped").write_bytes(contents[:-50] + bytes([contents[-50] ^ 1]) + contents[-49:])
    torch.save({"a": 1}, tmp_path / "pickle")
    save_file({"a": torch.ones(1)}, tmp_path / "foreign")
    for name in ("truncated", "flipped", "pickle", "foreign"):
        with pytest.raises(InputError, match=rf"{name}: .*(damaged|not a patchguide model)"):
            patchguide.load(tmp_path / name)


def test_newer_format_requests_an_upgrade(model_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "FORMAT_VERSION", checkpoint.FORMAT_VERSION - 1)
    with pytest.raises(InputError, match="upgrade"):
        patchguide.load(model_path)


def test_interrupted_save_leaves_only_the_previous_file(fitted_model, tmp_path, monkeypatch):
    def write_partially(tensors, path, metadata):
        path.write_bytes(b"partial")
        raise KeyboardInterrupt

    (tmp_path / "model").write_bytes(b"previous")
    monkeypatch.setattr(checkpoint, "save_file", write_partially)
    with pytest.raises(KeyboardInterrupt):
        patchguide.save(fitted_model, tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"previous"]
