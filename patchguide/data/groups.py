"""Merge linked samples into groups."""

from collections.abc import Hashable, Iterable, Sequence

from patchguide.structures.grouping import group_indices


def link_equal_keys(keys: Iterable[Hashable]) -> list[tuple[int, int]]:
    """Link samples that have the same key.

    Args:
        keys: One key per sample. None and empty keys link nothing.

    Returns:
        Index pairs that connect each repeated key's samples to its first sample.
    """
    return [
        (indices[0], index)
        for key, indices in group_indices(keys).items()
        if key
        for index in indices[1:]
    ]


def find_connected_components(sample_count: int, links: Sequence[tuple[int, int]]) -> list[int]:
    """Label the connected components of an undirected graph of samples.

    Args:
        sample_count: The number of samples.
        links: Index pairs.

    Returns:
        A component id for each sample.
    """
    if not links:
        # Avoids the cost of importing SciPy.
        return list(range(sample_count))
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    rows, columns = zip(*links, strict=True)
    graph = coo_array(([True] * len(links), (rows, columns)), shape=(sample_count, sample_count))
    return connected_components(graph, directed=False)[1].tolist()
