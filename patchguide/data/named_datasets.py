"""Manifests of the public datasets that `data.name` selects."""

import re
from importlib.util import find_spec
from pathlib import Path

import torch

from patchguide.data.samples import Diagnostic, Manifest, Sample
from patchguide.data.table_reader import read_table
from patchguide.data.tree import read_tree
from patchguide.errors import InputError


def list_digits_samples() -> Manifest:
    """List scikit-learn's 1,797 handwritten digits (Alpaydin and Kaynak, UCI).

    Returns:
        In-memory samples with (1, 8, 8) pixels in [0, 1].
    """
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = torch.from_numpy(digits.images).float()[:, None] / 16
    samples = [
        Sample(f"digits/{index}", str(label), pixels=images[index])
        for index, label in enumerate(digits.target)
    ]
    diagnostic = Diagnostic("No data.root was given: using scikit-learn's digits")
    return Manifest(samples, diagnostics=[diagnostic])


def list_irma_samples(root: Path | None) -> Manifest:
    """List the IRMA radiographs, labeled with the 57 classes of 2005.

    Args:
        root: The directory of the 2005 archive or the 2009 release. Required.

    Returns:
        The samples, with the 2009 release's test set if it is present.
    """
    if root is None or not root.is_dir():
        raise InputError("data=irma requires data.root, the directory that contains the dataset")
    train_samples = _list_irma_2009_samples(root, "train", "02")
    if train_samples:
        return Manifest(train_samples, _list_irma_2009_samples(root, "test", "03") or None)
    samples = [
        Sample(path, str(int(match[1])))
        for directory in read_tree(str(root)).children
        if (match := re.fullmatch(r"Train(\d\d)", directory.name))
        for path in directory.list_image_paths()
    ]
    if not samples:
        raise InputError(
            f"{root}: expected the directories Train01 to Train57, or the file "
            "ImageCLEFmed2009_train_codes.02.csv"
        )
    return Manifest(samples)


def _list_irma_2009_samples(root: Path, split_name: str, version: str) -> list[Sample]:
    csv_path = root / f"ImageCLEFmed2009_{split_name}_codes.{version}.csv"
    if not csv_path.exists():
        return []
    directory = root / f"ImageCLEFmed2009_{split_name}.{version}"
    if (directory / directory.name).is_dir():
        directory /= directory.name
    columns = "image_id", "05_class"
    table = read_table(csv_path, columns)
    return [
        Sample(str(directory / f"{image_id}.png"), label.lstrip("0"))
        for image_id, label in zip(*map(table.get_column, columns), strict=True)
        if label not in ("", r"\N")
    ]


def list_caltech256_samples(root: Path | None) -> Manifest:
    """List Caltech-256 (Griffin, Holub and Perona), which torchvision downloads on first use.

    Args:
        root: The download directory. None selects `~/.cache/patchguide`.

    Returns:
        The samples, labeled with their directory names.
    """
    from torchvision.datasets import Caltech256

    root = root or Path.home() / ".cache" / "patchguide"
    try:
        directory = Path(Caltech256(root, download=True).root, "256_ObjectCategories")
    except (OSError, RuntimeError) as error:
        raise InputError(f"data=caltech256: the download to {root} failed ({error})") from None
    paths = sorted(directory.glob("*/[0-9]*.jpg"))
    return Manifest([Sample(str(path), path.parent.name) for path in paths])


def list_elpv_samples(root: Path | None) -> Manifest:
    """List the electroluminescence images of solar cells (Buerhop-Lutz, Deitsch et al.).

    Args:
        root: The directory that contains `labels.csv`. None selects the `elpv-dataset` package.

    Returns:
        The samples: `defective` if the defect probability exceeds 0.5, otherwise `functional`.
    """
    if root is None:
        package = find_spec("elpv_dataset")
        if package is None or package.origin is None:
            raise InputError("data=elpv requires the extra elpv: pip install elpv-dataset")
        root = Path(package.origin).parent / "data"
    rows = (line.split() for line in (root / "labels.csv").read_text().splitlines() if line.strip())
    return Manifest(
        [
            Sample(str(root / path), "defective" if float(probability) > 0.5 else "functional")
            for path, probability, _ in rows
        ]
    )


DATASET_LOADERS = {
    "irma": list_irma_samples,
    "caltech256": list_caltech256_samples,
    "elpv": list_elpv_samples,
}
