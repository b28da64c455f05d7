"""A dataset that decodes its samples up front, records their metadata and caches their pixels."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset
from tqdm import tqdm

from patchguide.data.dataset import ImageDataset
from patchguide.data.decoded import DecodedImage
from patchguide.data.duplicates.digest import compute_digest, is_gray_as_rgb, to_canonical_array
from patchguide.data.duplicates.search import find_duplicate_links
from patchguide.data.duplicates.signature import ImageSignature, compute_signature
from patchguide.data.groups import find_connected_components, link_equal_keys
from patchguide.data.reading import decode_image, to_tensor
from patchguide.data.samples import Sample
from patchguide.errors import InputError
from patchguide.structures.grouping import chunk_sequence, group_indices
from patchguide.validation import check_bool, check_int

CACHE_CAPACITY_BYTES = 1 << 30
MAX_CHUNK_SIZE = 16


@dataclass(frozen=True)
class DecodeOptions:
    """How files are decoded. The fields are the `data` config keys of the same names.

    Args:
        frame: The frame index for multi-frame files. With None, such files are unreadable.
        skip_unreadable: Whether training continues without the unreadable files.
        group_patients: Whether the DICOM files of one patient form a group.
        group_duplicates: Whether edited copies of an image form a group. Identical ones always do.
    """

    frame: int | None = None
    skip_unreadable: bool = False
    group_patients: bool = True
    group_duplicates: bool = True

    def __post_init__(self) -> None:
        check_bool("skip_unreadable", self.skip_unreadable)
        check_bool("group_patients", self.group_patients)
        check_bool("group_duplicates", self.group_duplicates)
        if self.frame is not None:
            check_int("frame", self.frame, 0)


@dataclass(frozen=True, slots=True)
class ImageMetadata:
    """Properties of one decoded image.

    Attributes:
        shape: (H, W) as decoded.
        full_shape: (H, W) before any downsampling.
        digest: A hash of the decoded pixels and their shape.
        patient: The DICOM patient identifier, or None.
        patient_name: The DICOM PatientName, if there is no PatientID.
        dtype: The name of the decoded pixels' NumPy dtype.
        peak: The maximum intensity, on the scale of `read_image`.
    """

    shape: tuple[int, int]
    full_shape: tuple[int, int]
    digest: bytes
    patient: str | None
    patient_name: str | None
    dtype: str
    peak: float


class CachedImageDataset(Dataset[Tensor]):
    """Decodes every sample on construction, in `torch.get_num_threads()` threads.

    Item i is the (C, H, W) tensor of `samples[i]`, in its decoded dtype. The first
    `CACHE_CAPACITY_BYTES` of pixels are cached, and the other images are decoded again on access.

    Args:
        samples: The samples to decode.
        options: The decoding options.
        get_downscale_factor: Maps (height, width) to the factor by which the model will downscale
            an image, so that large files can be decoded at a reduced resolution.
        progress: Whether to show a progress bar on a terminal.
        for_training: Whether to search for edited copies, if `options.group_duplicates` is set.

    Attributes:
        duplicate_links: Pairs of copies, as positions among the readable samples.
        metadata: The metadata of each readable sample, by index, in ascending order.
        errors: The error message of each unreadable sample, by index.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        options: DecodeOptions,
        get_downscale_factor: Callable[[int, int], float],
        progress: bool = False,
        for_training: bool = False,
    ) -> None:
        self.samples = samples
        self.metadata: dict[int, ImageMetadata] = {}
        self.errors: dict[int, str] = {}
        self._options = options
        self._get_downscale_factor = get_downscale_factor
        self._cache: dict[int, Tensor] = {}
        self._signatures: dict[int, ImageSignature] | None = None
        if for_training and options.group_duplicates:
            self._signatures = {}
        total_bytes = 0
        for index, result in enumerate(self._inspect_samples(progress)):
            if isinstance(result, str):
                self.errors[index] = result
                continue
            self.metadata[index], pixels = result
            total_bytes += pixels.nbytes
            if total_bytes <= CACHE_CAPACITY_BYTES:
                self._cache[index] = pixels
        if self._signatures:
            self.duplicate_links = find_duplicate_links(
                [self._signatures.pop(i) for i in self.metadata]
            )
        else:
            self.duplicate_links = link_equal_keys(each.digest for each in self.metadata.values())
        self._identify_patients_by_name()

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Tensor:
        if index in self._cache:
            return self._cache[index]
        return _collapse_grayscale_channels(self._decode_sample(index).pixels)

    def create_subset(self, indices: Sequence[int]) -> ImageDataset:
        """Create a model's input from some of the samples.

        Args:
            indices: Indices of readable samples.

        Returns:
            A dataset whose item i is `self[indices[i]]`.
        """
        shapes = [self.metadata[index].shape for index in indices]
        digests = [self.metadata[index].digest for index in indices]
        return ImageDataset(lambda i: self[indices[i]], shapes, digests=digests)

    def find_duplicate_groups(self) -> list[list[int]]:
        """Return the ascending sample indices of each set of two or more copies."""
        indices = list(self.metadata)
        groups = group_indices(find_connected_components(len(indices), self.duplicate_links))
        return [[indices[i] for i in group] for group in groups.values() if len(group) > 1]

    def compute_group_ids(self) -> dict[int, int]:
        """Group the samples that are linked, transitively, as copies, or by group or patient.

        Returns:
            The group id of each readable sample, by index.
        """
        links = [
            *self.duplicate_links,
            *link_equal_keys(self.samples[index].group for index in self.metadata),
            *link_equal_keys(metadata.patient for metadata in self.metadata.values()),
        ]
        group_ids = find_connected_components(len(self.metadata), links)
        return dict(zip(self.metadata, group_ids, strict=True))

    def compute_group_hashes(self) -> dict[int, int]:
        """Hash each sample's group, or else its patient, or else its pixels.

        Unlike group ids, the hashes are not transitive, but are comparable between the datasets
        of one process.

        Returns:
            The hash of each readable sample, by index.
        """
        return {
            index: hash(self.samples[index].group or metadata.patient or metadata.digest)
            for index, metadata in self.metadata.items()
        }

    def _identify_patients_by_name(self) -> None:
        """Use PatientName as the identifier, unless an anonymizer gave all files the same one."""
        names = {i: item.patient_name for i, item in self.metadata.items() if item.patient_name}
        if len(set(names.values())) > 1:
            for index, name in names.items():
                self.metadata[index] = replace(self.metadata[index], patient=name)

    def _inspect_samples(self, progress: bool) -> Iterator[tuple[ImageMetadata, Tensor] | str]:
        """Yield the result of `_inspect_sample` for each sample, in order."""
        worker_count = torch.get_num_threads()
        chunk_size = min(MAX_CHUNK_SIZE, 1 + len(self) // (4 * worker_count))
        chunks = chunk_sequence(range(len(self)), chunk_size)
        disable = None if progress else True
        with (
            ThreadPoolExecutor(worker_count) as executor,
            tqdm(total=len(self), desc="Reading", leave=False, disable=disable) as progress_bar,
        ):
            for results in executor.map(lambda c: list(map(self._inspect_sample, c)), chunks):
                progress_bar.update(len(results))
                yield from results

    def _inspect_sample(self, index: int) -> tuple[ImageMetadata, Tensor] | str:
        """Return the sample's metadata and pixels, or an error message."""
        try:
            image = self._decode_sample(index)
        except InputError as error:
            return str(error)
        pixels = _collapse_grayscale_channels(image.pixels)
        array = pixels.numpy()
        full_scale = np.iinfo(array.dtype).max if array.dtype.kind in "iu" else 1
        if self._signatures is None:
            digest = compute_digest(to_canonical_array(pixels))
        else:
            self._signatures[index] = compute_signature(to_canonical_array(pixels))
            digest = self._signatures[index].digest
        metadata = ImageMetadata(
            shape=(array.shape[1], array.shape[2]),
            full_shape=image.full_shape,
            digest=digest,
            patient=image.patient if self._options.group_patients else None,
            patient_name=image.patient_name if self._options.group_patients else None,
            dtype=array.dtype.name,
            peak=float(array.max()) / full_scale,
        )
        return metadata, pixels

    def _decode_sample(self, index: int) -> DecodedImage:
        sample = self.samples[index]
        if sample.error:
            raise InputError(sample.error)
        if sample.pixels is not None:
            return DecodedImage.from_array(sample.pixels.numpy().transpose(1, 2, 0))
        return decode_image(sample.path, self._get_downscale_factor, self._options.frame)


def _collapse_grayscale_channels(pixels: np.ndarray) -> Tensor:
    """Convert (H, W, C) to (C, H, W), keeping one channel if all three are equal."""
    planes = to_tensor(pixels)
    return planes[:1].clone() if is_gray_as_rgb(planes.numpy()) else planes
