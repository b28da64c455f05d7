import pytest
import torch

from patchguide import InputError, Model, PatchBranch, default_stages, load, save
from patchguide.classifiers import SVM
from patchguide.descriptors import Sift, Texture
from patchguide.encoders import VLAD, Fisher
from patchguide.samplers import Even
from tests.helpers import create_small_model, make_striped_dataset


@pytest.mark.parametrize("symmetry", ["none", "flip"])
def test_selecting_symmetry_on_a_subset_equals_fixing_it(symmetry, monkeypatch):
    def select_symmetry(embeddings, weights, labels, *_):
        assert list(embeddings) == ["none", "flip"] and 30 <= len(labels) < 90
        return symmetry, weights

    images, labels = make_striped_dataset(30)
    monkeypatch.setattr("patchguide.engine.fitting.MAX_SELECTION_IMAGES", 30)
    monkeypatch.setattr("patchguide.engine.fitting.select_symmetry_and_weights", select_symmetry)
    selected, fixed = create_small_model(), create_small_model()
    training_set = selected.fit_embedding(images, labels)
    selected.fit_classifier(training_set)
    assert selected.network.symmetry == symmetry
    torch.testing.assert_close(training_set.embeddings, selected.encode(images))
    # `auto` ties the mixture as `flip` does, whichever group it then selects.
    if symmetry == "flip":
        fixed.symmetry = symmetry
        assert torch.equal(selected(images), fixed.fit(images, labels)(images))


@pytest.mark.parametrize(("kernel", "image_count"), [("linear", 10**10), ("rbf", 10**7)])
def test_memory_check_rejects_too_many_images(kernel, image_count):
    model = create_small_model()
    model.classifier = SVM(kernel)
    with pytest.raises(InputError, match=r"needs about [\d.]+ GB.*split.train"):
        model.check_memory(image_count)


def test_memory_check_accepts_100000_images_only_with_block_solver(monkeypatch):
    monkeypatch.setattr("patchguide.engine.memory.get_system_memory_limit", lambda: 6e9)
    Model(**default_stages()).check_memory(100_000)
    with pytest.raises(InputError, match="needs about"):
        Model(**default_stages() | {"classifier": SVM("rbf")}).check_memory(100_000)


def test_automatic_branch_weight_is_applied_saved_and_loaded(tmp_path):
    def create_model(weight):
        branch = PatchBranch(None, Texture(4), VLAD(4), weight)
        return Model(Even(100), Sift(8), Fisher(4), SVM(), extra_branches={"texture": branch})

    images, labels = make_striped_dataset()
    model = create_model("auto").fit(images, labels)
    weight = model.extra_branches["texture"].effective_weight
    assert weight > 0 and weight != 1
    torch.testing.assert_close(model(images), create_model(weight).fit(images, labels)(images))
    save(model, tmp_path / "model.safetensors")
    restored = load(tmp_path / "model.safetensors")
    assert restored.extra_branches["texture"].weight == "auto"
    assert torch.equal(restored(images), model(images))
