"""The containers that `Model` accepts, and the inputs that it rejects."""

import pytest
import torch
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset
from torchvision.datasets import ImageFolder

from patchguide import InputError, Model, Preparation, explain
from patchguide.classifiers import SVM
from patchguide.descriptors import Sift
from patchguide.encoders import VLAD
from patchguide.samplers import Even
from tests.helpers import compute_accuracy, create_small_model, make_striped_dataset
from tests.stage_cases import assert_rows_close, create_model, make_training_set


def test_fit_accepts_datasets(image_directory):
    images, labels = make_striped_dataset()
    expected = create_small_model().fit(images, labels)(images)
    dataset = TensorDataset(torch.stack(images), torch.tensor(labels))
    assert torch.equal(create_small_model().fit(dataset)(dataset), expected)
    dataset = ImageFolder(image_directory)
    model = create_small_model().fit(dataset)
    assert model.classes == dataset.classes
    assert compute_accuracy(model, dataset, dataset.targets) == 1


@pytest.mark.parametrize("shuffle", [False, True])
def test_fit_on_data_loader_equals_fit_on_its_dataset(shuffle):
    images, labels = make_striped_dataset()
    dataset = TensorDataset(torch.stack(images), torch.tensor(labels))
    model = create_model().fit(DataLoader(dataset, batch_size=4, shuffle=shuffle))
    assert model.classes == [0, 1, 2]
    assert torch.equal(model(DataLoader(dataset, 5)), create_model().fit(images, labels)(images))


def test_fit_on_data_loader_uses_only_the_sampled_subset():
    images, labels = make_striped_dataset()
    dataset = TensorDataset(torch.stack(images), torch.tensor(labels))
    indices = [index for index, label in enumerate(labels) if label != 1]
    sampler = SubsetRandomSampler(indices, torch.Generator().manual_seed(0))
    model = create_model().fit(DataLoader(dataset, batch_size=5, sampler=sampler))
    assert model.classes == [0, 2]
    expected = create_model().fit(*dataset[indices])(images)
    assert torch.equal(model(images), expected)


@pytest.mark.parametrize("batch_size", [2, 4])
@pytest.mark.parametrize("layout", ["pairs", "columns"])
def test_fit_on_data_loader_applies_custom_collate_function(layout, batch_size):
    def collate_transposed(items):
        pairs = [(image.mT, label) for image, label in items]
        return pairs if layout == "pairs" else [list(each) for each in zip(*pairs, strict=True)]

    images, labels = make_training_set()
    items = list(zip(images, labels, strict=True))
    model = create_model().fit(DataLoader(items, batch_size, collate_fn=collate_transposed))
    expected = create_model().fit([image.mT for image in images], labels)(images)
    assert torch.equal(model(images), expected)


def test_groups_accepts_a_tensor():
    (images, labels), groups = make_striped_dataset(), torch.arange(18) // 6
    first, second = (create_small_model().fit(images, labels, g) for g in (groups, groups.tolist()))
    assert first.classifier.validation.loss == second.classifier.validation.loss


def test_scores_are_independent_of_prediction_chunk_size(monkeypatch):
    model = create_model().fit(*make_training_set())
    images = torch.stack(make_striped_dataset()[0])
    expected = model(images)
    monkeypatch.setattr("patchguide.model.model.PREDICTION_CHUNK_SIZE", 7)
    assert_rows_close(model(images), expected)
    assert_rows_close(model(list(images)), expected)


def test_error_names_index_of_invalid_image():
    model = Model(Even(5), Sift(), VLAD(4), SVM()).fit(torch.rand(8, 1, 32, 32), [0, 1] * 4)
    images = torch.rand(1100, 1, 32, 32)
    images[1050] = torch.nan
    for function in (model, model.encode):
        with pytest.raises(InputError, match="image 1050: it contains NaN"):
            function(images)
    with pytest.raises(InputError, match="image 10: it contains NaN"):
        explain(model, images[1040:1060])
    with pytest.raises(InputError, match="image 0: its values range"):
        explain(model, 255 * images[:1])
    with pytest.raises(InputError, match="targets must have 2 entries, got 1"):
        explain(model, images[:2], [0])
    for invalid_batch in (images[0], [], [images[0].numpy()]):
        with pytest.raises(InputError):
            model.preparation(invalid_batch)


@pytest.mark.parametrize(
    ("dtype", "stretch", "expected"),
    [(torch.uint8, True, 1), (torch.uint8, False, 0.4), (torch.uint16, False, 1)],
)
def test_only_eight_bit_images_can_keep_their_scale(dtype, stretch, expected):
    images = torch.randint(103, (4, 1, 64, 64)).to(dtype)
    pixels = Preparation(stretch=stretch).fit(images)(images).pixels
    assert float(pixels.max()) == pytest.approx(expected)
