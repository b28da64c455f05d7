"""Applies a fitted model to any number of files, in bounded memory."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from tqdm import tqdm

from patchguide.data.cache import CachedImageDataset, DecodeOptions
from patchguide.data.samples import Sample
from patchguide.evaluation.examples import Example, TrainingImageLoader, create_examples
from patchguide.evaluation.predictions import Prediction, predict_samples
from patchguide.model.model import Model
from patchguide.structures.grouping import chunk_sequence

CHUNK_SIZE = 256
MAX_MATCH_DISTANCE = 0.02
"""An image at less than this distance from a stored embedding is that training image."""


def iter_prediction_chunks(
    model: Model,
    samples: Sequence[Sample],
    options: DecodeOptions,
    load_training_image: TrainingImageLoader,
) -> Iterator[tuple[list[Prediction], dict[int, Example]]]:
    """Decode and predict `samples`, `CHUNK_SIZE` at a time.

    Yields:
        A prediction for each sample of the chunk, and an example for each prediction without an
        error, by its index in `samples`.
    """
    offset = 0
    with tqdm(total=len(samples), desc="Predicting", leave=False, disable=None) as progress_bar:
        for dataset in _prefetch_datasets(model, samples, options):
            indices = range(len(dataset.samples))
            predictions = predict_samples(model, dataset, indices, dataset.compute_group_hashes())
            examples = create_examples(predictions, dataset, model, load_training_image)
            yield list(predictions.values()), {offset + i: examples[i] for i in examples}
            offset += len(indices)
            progress_bar.update(len(indices))


@torch.no_grad()
def match_training_images(
    model: Model, samples: Sequence[Sample], options: DecodeOptions
) -> TrainingImageLoader:
    """Identify the training images of a nearest-neighbor model among `samples`.

    A checkpoint contains no images or paths, so they are matched by their embeddings.
    """
    dataset = CachedImageDataset(samples, options, model.preparation.get_min_downscale_factor)
    indices = list(dataset.metadata)
    distances, neighbors = model.neighbours(dataset.create_subset(indices))
    matches = zip(indices, neighbors[:, 0].tolist(), distances[:, 0].tolist(), strict=True)
    sample_indices = {
        neighbor: index for index, neighbor, distance in matches if distance < MAX_MATCH_DISTANCE
    }
    return lambda index: dataset[sample_indices[index]] if index in sample_indices else None


def _prefetch_datasets(
    model: Model, samples: Sequence[Sample], options: DecodeOptions
) -> Iterator[CachedImageDataset]:
    """Decode each chunk in a background thread while the caller processes the previous one."""
    get_downscale_factor = model.preparation.get_min_downscale_factor
    with ThreadPoolExecutor(1) as executor:
        future = None
        for chunk in chunk_sequence(samples, CHUNK_SIZE):
            previous_dataset = None if future is None else future.result()
            future = executor.submit(CachedImageDataset, chunk, options, get_downscale_factor)
            if previous_dataset is not None:
                yield previous_dataset
        if future is not None:
            yield future.result()
