"""A batch sampler that bounds the padding of images of different shapes."""

from collections.abc import Callable, Iterator, Sequence

from torch.utils.data import Sampler

from patchguide.structures.grouping import chunk_sequence

SORTING_WINDOW_SIZE = 64
"""Images are sorted by shape only within such windows, so that a shuffled order stays shuffled."""

Shape = tuple[int, int]


class ShapeBatchSampler(Sampler[list[int]]):
    """Yields batches of images with similar shapes.

    Args:
        order: the indices of the images.
        get_shape: returns the height and width of an image.
        batch_size: the maximum number of images in a batch.
        max_pixel_count: the maximum number of padded pixels in a batch of several images.

    >>> list(ShapeBatchSampler(range(4), [(1, 9), (9, 1), (1, 9), (9, 1)].__getitem__, 4, 36))
    [[1, 3], [0, 2]]
    """

    def __init__(
        self,
        order: Sequence[int],
        get_shape: Callable[[int], Shape],
        batch_size: int,
        max_pixel_count: int,
    ) -> None:
        self.order, self.get_shape = order, get_shape
        self.batch_size, self.max_pixel_count = batch_size, max_pixel_count

    def __iter__(self) -> Iterator[list[int]]:
        window_size = self.batch_size * -(-SORTING_WINDOW_SIZE // self.batch_size)
        for window in chunk_sequence(self.order, window_size):
            shapes = {index: self.get_shape(index) for index in window}
            height, width = map(max, zip(*set(shapes.values()), strict=True))
            if self._is_within_limits(len(window), height, width):
                yield list(window)
            else:
                yield from self._pack_batches(shapes)

    def _is_within_limits(self, count: int, height: int, width: int) -> bool:
        return count <= self.batch_size and count * height * width <= self.max_pixel_count

    def _pack_batches(self, shapes: dict[int, Shape]) -> Iterator[list[int]]:
        batch: list[int] = []
        padded_shape = 0, 0
        for index in sorted(shapes, key=lambda i: (shapes[i][1] / shapes[i][0], shapes[i][1])):
            height, width = shapes[index]
            padded_shape = max(padded_shape[0], height), max(padded_shape[1], width)
            if batch and not self._is_within_limits(len(batch) + 1, *padded_shape):
                yield batch
                batch, padded_shape = [], shapes[index]
            batch.append(index)
        yield batch
