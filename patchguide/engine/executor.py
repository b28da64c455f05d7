"""Threads, prefetching and progress bars, which no stage has to know about."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import torch
from tqdm import tqdm

from patchguide.structures.batches import BatchIterable

T = TypeVar("T")


class BatchExecutor:
    """Iterates over batches in parallel. Use it as a context manager, which stops its threads.

    On a CPU each thread processes complete batches. For an accelerator the threads only load,
    while the caller's thread drives the device.

    Args:
        device: where the batches are processed.
        progress: show progress bars on a terminal.
    """

    def __init__(self, device: torch.device | str = "cpu", progress: bool = False) -> None:
        self.device = torch.device(device)
        self.progress = progress
        self.thread_count = torch.get_num_threads()
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> "BatchExecutor":
        # After freeing one large block, glibc reuses smaller ones instead of mapping new pages
        # for every tensor, which costs a quarter of a batch's time.
        torch.empty(31 << 20, dtype=torch.uint8, device="cpu")
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None
            torch.set_num_threads(self.thread_count)

    def create_iterable(
        self,
        batch_indices: Sequence[Sequence[int]],
        load: Callable[[Any], Any],
        transform: Callable[[Any], T],
    ) -> BatchIterable[T]:
        """Return the lazy sequence of `transform(load(indices))`. `load` runs on the host."""
        loaders = [partial(load, indices) for indices in batch_indices]
        batch_sizes = [len(indices) for indices in batch_indices]
        return BatchIterable(loaders, batch_sizes, transform, self._iterate_with_progress)

    def _iterate_with_progress(self, batches: BatchIterable[T]) -> Iterator[T]:
        if not (self.progress and batches.description):
            yield from self._iterate_in_parallel(batches)
            return
        options: dict[str, Any] = {"desc": batches.description, "leave": False, "disable": None}
        with tqdm(total=batches.image_count, **options) as progress_bar:
            results = self._iterate_in_parallel(batches)
            for batch_size, result in zip(batches.batch_sizes, results, strict=True):
                progress_bar.update(batch_size)
                yield result

    def _iterate_in_parallel(self, batches: BatchIterable[T]) -> Iterator[T]:
        if len(batches.loaders) == 1:
            yield batches.transform(batches.loaders[0]())
            return
        is_cpu, is_grad_enabled = self.device.type == "cpu", torch.is_grad_enabled()

        def run_task(load: Callable[[], Any]) -> Any:
            with torch.set_grad_enabled(is_grad_enabled):
                return batches.transform(load()) if is_cpu else load()

        def get_result(future: Future[Any]) -> T:
            return future.result() if is_cpu else batches.transform(future.result())

        if self._pool is None:
            self._pool = ThreadPoolExecutor(self.thread_count, initializer=_init_worker_thread)
        pending_futures: deque[Future[Any]] = deque()
        for load in batches.loaders:
            pending_futures.append(self._pool.submit(run_task, load))
            if len(pending_futures) > self.thread_count + 2:
                yield get_result(pending_futures.popleft())
        while pending_futures:
            yield get_result(pending_futures.popleft())


def _init_worker_thread() -> None:
    # Reading first triggers torch's lazy per-thread initialization, which would undo the setting.
    torch.get_num_threads()
    torch.set_num_threads(1)
