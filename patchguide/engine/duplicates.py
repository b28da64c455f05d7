"""Grouping of the duplicates among training images, so that validation does not leak."""

from collections.abc import Hashable, Sequence

from patchguide.data.dataset import ImageDataset
from patchguide.data.duplicates.digest import to_canonical_array
from patchguide.data.duplicates.search import find_duplicate_links
from patchguide.data.duplicates.signature import ImageSignature, compute_signature
from patchguide.data.groups import find_connected_components, link_equal_keys
from patchguide.engine.executor import BatchExecutor
from patchguide.structures.grouping import chunk_sequence

CHUNK_SIZE = 32


def group_duplicates(
    dataset: ImageDataset, groups: Sequence[Hashable] | None
) -> tuple[Sequence[Hashable] | None, Sequence[bytes]]:
    """Return `groups`, merged wherever two images are copies, and each image's digest."""
    if dataset.digests:
        return groups, dataset.digests

    def compute_signatures(indices: Sequence[int]) -> list[ImageSignature]:
        return [compute_signature(to_canonical_array(dataset[index])) for index in indices]

    with BatchExecutor() as executor:
        chunks = chunk_sequence(range(len(dataset)), CHUNK_SIZE)
        batches = executor.create_iterable(chunks, compute_signatures, list[ImageSignature])
        signatures = [signature for batch in batches for signature in batch]
    if links := find_duplicate_links(signatures):
        # The tuples keep a group whose ID is 0 or empty.
        links += link_equal_keys((group,) for group in groups or ())
        groups = find_connected_components(len(dataset), links)
    return groups, [signature.digest for signature in signatures]
