"""Seeded, stratified partitions of a labeled set that keep each group together."""

import random
from collections import Counter
from collections.abc import Hashable, Sequence

from patchguide.structures.grouping import group_indices


def shuffle_groups(count: int, groups: Sequence[Hashable] | None, seed: int) -> list[list[int]]:
    """Return each group's indices, in a seeded order. Without `groups`, each item is a group."""
    indices = list(group_indices(range(count) if groups is None else groups).values())
    random.Random(seed).shuffle(indices)
    return indices


def assign_folds(
    labels: Sequence[Hashable], groups: Sequence[Hashable] | None, fold_count: int, seed: int
) -> list[int]:
    """Return each item's fold. Each group joins the fold in which its classes are rarest."""
    totals = Counter(labels)
    class_counts: list[Counter[Hashable]] = [Counter() for _ in range(fold_count)]
    fold_sizes = [0] * fold_count
    folds = [0] * len(labels)
    for indices in sorted(shuffle_groups(len(labels), groups, seed), key=len, reverse=True):
        group_labels = [labels[i] for i in indices]
        fold_costs = [
            sum(counts[label] / totals[label] ** 2 for label in group_labels)
            for counts in class_counts
        ]
        fold = min(zip(fold_costs, fold_sizes, range(fold_count), strict=True))[2]
        class_counts[fold].update(group_labels)
        fold_sizes[fold] += len(indices)
        for i in indices:
            folds[i] = fold
    return folds


def create_class_balanced_order(labels: Sequence[Hashable], seed: int) -> list[int]:
    """Return a seeded round-robin order over the classes, so that every prefix is balanced."""
    class_counts: Counter[Hashable] = Counter()
    ranks = {}
    for (index,) in shuffle_groups(len(labels), None, seed):
        ranks[index] = class_counts[labels[index]]
        class_counts[labels[index]] += 1
    return sorted(ranks, key=ranks.__getitem__)
