import numpy as np
import pytest
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Subset
from torchvision.datasets import ImageFolder
from torchvision.transforms import PILToTensor

from patchguide import InputError, read_image
from patchguide.data.dataset import ImageDataset
from tests.data.helpers import make_random_array
from tests.writers import write_rotated_jpeg

WRAPPERS = {
    "plain": lambda dataset: dataset,
    "subset": lambda dataset: Subset(Subset(dataset, [0]), [0]),
    "concatenation": lambda dataset: ConcatDataset([dataset]),
    "loader": lambda dataset: DataLoader(Subset(dataset, [0]), batch_size=2),
}


@pytest.fixture
def class_directory(tmp_path):
    (tmp_path / "good").mkdir()
    return tmp_path / "good"


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_16_bit_file_keeps_its_values_or_is_rejected(wrap, class_directory, tmp_path):
    array = make_random_array(6, 9)
    Image.fromarray(array).save(class_directory / "a.png")
    dataset = ImageFolder(tmp_path)
    assert (ImageDataset.from_images(wrap(dataset))[0].numpy() == array).all()
    assert isinstance(dataset[0][0], Image.Image)
    with pytest.raises(InputError, match=r"a\.png: .*loader=patchguide\.read_image"):
        ImageDataset.from_images(wrap(ImageFolder(tmp_path, PILToTensor())))
    images = ImageDataset.from_images(wrap(ImageFolder(tmp_path, loader=read_image)))
    np.testing.assert_allclose(images[0][0], array / 65535, atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"transform": PILToTensor()}, {"loader": Image.open}])
@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_exif_orientation_is_applied(wrap, options, class_directory, tmp_path):
    array = make_random_array(8, 16, high=256, dtype=np.uint8)
    write_rotated_jpeg(class_directory / "a.jpg", array)
    images = ImageDataset.from_images(wrap(ImageFolder(tmp_path, **options)))
    np.testing.assert_allclose(images[0][0].float(), array, atol=6)
