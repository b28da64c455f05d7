"""Batches that are computed on demand, which is all that a stage's `fit` sees of the data."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, Generic, TypeVar

T = TypeVar("T")
U = TypeVar("U")


def _iterate_sequentially(batches: "BatchIterable[T]") -> Iterator[T]:
    return (batches.transform(load()) for load in batches.loaders)


@dataclass(frozen=True)
class BatchIterable(Generic[T]):
    """A lazy sequence of batches that can be iterated many times.

    Attributes:
        loaders: a function for each batch, which loads it on the host.
        batch_sizes: the number of images in each batch.
        transform: turns a loaded batch into the item that is yielded.
        iterate: runs the loaders and the transform, possibly on several threads.
        description: the title of the progress bar.

    >>> list(BatchIterable.from_batches([[1, 2], [3], [4]], list).take_images(3).map(sum))
    [3, 3]
    """

    loaders: Sequence[Callable[[], Any]]
    batch_sizes: Sequence[int]
    transform: Callable[[Any], T]
    iterate: Callable[["BatchIterable[Any]"], Iterator[Any]] = _iterate_sequentially
    description: str = ""

    @staticmethod
    def from_batches(data: Any, convert: Callable[[Any], U]) -> "BatchIterable[U]":
        """Apply `convert` lazily to a `BatchIterable`, a list of batches or a single batch."""
        if isinstance(data, BatchIterable):
            return data.map(convert)
        batches = data if isinstance(data, list | tuple) else [data]
        loaders = [partial(batches.__getitem__, index) for index in range(len(batches))]
        return BatchIterable(loaders, [len(batch) for batch in batches], convert)

    @property
    def image_count(self) -> int:
        return sum(self.batch_sizes)

    def map(self, function: Callable[[T], U]) -> "BatchIterable[U]":
        """Apply `function` to each batch. It may be called from several threads."""
        transform = self.transform
        return BatchIterable(
            self.loaders,
            self.batch_sizes,
            lambda batch: function(transform(batch)),
            self.iterate,
            self.description,
        )

    def take_images(self, image_count: int) -> "BatchIterable[T]":
        """Keep the first batches that hold `image_count` images. A model balances the classes."""
        stop = 1 + sum(total < image_count for total in accumulate(self.batch_sizes))
        return replace(self, loaders=self.loaders[:stop], batch_sizes=self.batch_sizes[:stop])

    def skip_batches(self, count: int) -> "BatchIterable[T]":
        return replace(self, loaders=self.loaders[count:], batch_sizes=self.batch_sizes[count:])

    def cache_first(self, image_count: int) -> "BatchIterable[T]":
        """Compute the first batches, of about `image_count` images, only once."""
        cache: dict[int, T] = {}
        cached_count = len(self.take_images(image_count).loaders)

        def load(index: int) -> tuple[int, Any]:
            return index, None if index in cache else self.loaders[index]()

        def transform(loaded: tuple[int, Any]) -> T:
            index, raw_batch = loaded
            batch = cache[index] if index in cache else self.transform(raw_batch)
            if index < cached_count:
                cache[index] = batch
            return batch

        loaders = [partial(load, index) for index in range(len(self.loaders))]
        return replace(self, loaders=loaders, transform=transform)

    def with_description(self, description: str) -> "BatchIterable[T]":
        return replace(self, description=description)

    def __iter__(self) -> Iterator[T]:
        return self.iterate(self)
