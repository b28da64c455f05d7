"""Stratified, grouped train/test splits."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from patchguide.errors import InputError, ParameterError
from patchguide.stats.folds import assign_folds, shuffle_groups
from patchguide.validation import check_bool, check_int

Split = tuple[list[int], list[int]]
"""The train indices and the test indices, each in ascending order."""
MAX_ATTEMPTS = 20
GROUP_ADVICE = "data.group_subdirectories=false and data.group_column=null disable inferred groups"


@dataclass(frozen=True)
class Splitter:
    """Creates seeded, stratified splits that never divide a group.

    The fields are the `split` config keys of the same names.

    Args:
        train: The training images per class: a count, or a fraction between 0 and 1.
        repeats: The number of random repetitions.
        folds: The number of cross-validation folds. If given, `train` is ignored.
        refit: Whether the saved model is refitted on all images after scoring.
    """

    train: int | float = 0.8
    repeats: int = 1
    folds: int | None = None
    refit: bool = False

    def __post_init__(self) -> None:
        is_count = type(self.train) is int and self.train >= 1
        is_fraction = isinstance(self.train, float) and 0 < self.train < 1
        if not (is_count or is_fraction):
            raise ParameterError(
                "train must be a number of images per class, or a fraction between 0 and 1, "
                f"got {self.train!r}"
            )
        check_int("repeats", self.repeats)
        check_bool("refit", self.refit)
        if self.folds is not None:
            check_int("folds", self.folds, 2)

    def check_class_sizes(self, labels: Sequence[str]) -> None:
        """Raise `InputError` if a class has too few images to split.

        Args:
            labels: The class name of each image.
        """
        min_size = self.train + 1 if isinstance(self.train, int) and not self.folds else 2
        if small_classes := sorted(item for item in Counter(labels).items() if item[1] < min_size):
            sizes = ", ".join(f"{name} has {size}" for name, size in small_classes[:8])
            advice = "lower split.train" if min_size > 2 else "add images"
            raise InputError(
                f"a class needs at least {min_size} images to be split, but {sizes}: "
                f"{advice}, or drop the class with data.exclude"
            )

    def estimate_train_size(self, labels: Sequence[str]) -> int:
        """Estimate the size of the training sets without creating the splits.

        Args:
            labels: The class name of each image.

        Returns:
            The approximate number of training images in each split.
        """
        if self.folds:
            return len(labels) - len(labels) // self.folds
        return round(self.train * (len(set(labels)) if self.train >= 1 else len(labels)))

    def create_splits(
        self, labels: Sequence[str], groups: Sequence[Hashable], seed: int
    ) -> list[Split]:
        """Split the images.

        Args:
            labels: The class name of each image.
            groups: The group id of each image.
            seed: The random seed.

        Returns:
            One split per repeat and fold. Every training set contains every class.

        Raises:
            InputError: The classes or groups are too few or too small for such splits.
        """
        self.check_class_sizes(labels)
        group_counts = Counter(label for label, _ in set(zip(labels, groups, strict=True)))
        if single_group_classes := [name for name, count in group_counts.items() if count < 2]:
            raise InputError(
                f"class {min(single_group_classes)} cannot be split: its images are all identical, "
                "or of one group or patient. Add images, drop it with data.exclude, or set "
                "data.test. If DICOM files share a placeholder patient, set "
                f"data.group_patients=false; {GROUP_ADVICE}"
            )
        if self.folds and self.folds > (group_count := len(set(groups))):
            raise InputError(
                f"split.folds must be at most the number of independent images or groups, "
                f"{group_count}, got {self.folds}; {GROUP_ADVICE}"
            )
        seeds = [(seed * 1_000_003 + repeat) * MAX_ATTEMPTS for repeat in range(self.repeats)]
        return [split for s in seeds for split in self._generate_splits(labels, groups, s)]

    def _generate_splits(
        self, labels: Sequence[str], groups: Sequence[Hashable], first_seed: int
    ) -> list[Split]:
        """Create one repeat. Retries, because multi-class groups can leave a class on one side."""
        indices, classes = range(len(labels)), set(labels)
        for seed in range(first_seed, first_seed + MAX_ATTEMPTS):
            if self.folds:
                folds = assign_folds(labels, groups, self.folds, seed)
                test_sets = [{i for i in indices if folds[i] == k} for k in range(self.folds)]
            else:
                test_sets = [self._select_test_indices(labels, groups, seed)]
            splits = [
                ([i for i in indices if i not in test], sorted(test)) for test in test_sets if test
            ]
            # Each training set needs every class, and so does the union of the test sets.
            subsets = [*(train for train, _ in splits), [i for test in test_sets for i in test]]
            missing_classes = [
                name for subset in subsets for name in classes - {labels[i] for i in subset}
            ]
            if not missing_classes:
                return splits
        raise InputError(
            f"no split puts class {min(missing_classes)} on both sides without dividing a group: "
            f"add groups, or set data.test; {GROUP_ADVICE}"
        )

    def _select_test_indices(
        self, labels: Sequence[str], groups: Sequence[Hashable], seed: int
    ) -> set[int]:
        class_sizes = Counter(labels)
        quotas = {
            name: self.train if self.train >= 1 else min(max(round(self.train * size), 1), size - 1)
            for name, size in class_sizes.items()
        }
        train_counts: Counter[str] = Counter()
        test_indices: set[int] = set()
        for indices in shuffle_groups(len(labels), groups, seed):
            counts = Counter(labels[i] for i in indices)
            deficits = {name: quotas[name] - train_counts[name] for name in counts}
            # The reduction in the relative quota error if this group joins the training set.
            gain = sum(
                (abs(deficits[name]) - abs(deficits[name] - count)) / quotas[name]
                for name, count in counts.items()
            )
            adds_class = any(not train_counts[name] for name in counts)
            leaves_test_images = all(
                train_counts[name] + count < class_sizes[name] for name, count in counts.items()
            )
            if (gain > 0 or adds_class) and leaves_test_images:
                train_counts += counts
            else:
                test_indices.update(indices)
        return test_indices
