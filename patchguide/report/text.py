"""Formats metrics and tables for the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from patchguide.evaluation.metrics import ACCURACY_METRICS


def format_percent(value: float | None, uncertainty: float | None = None) -> str:
    """Format a fraction as a percentage.

    >>> format_percent(0.5, 0.012), format_percent(None)
    ('50.0% ± 1.2', '-')
    """
    if value is None:
        return "-"
    return f"{100 * value:.1f}%" + ("" if uncertainty is None else f" ± {100 * uncertainty:.1f}")


def format_table(rows: Sequence[Sequence[object]]) -> str:
    """Format `rows` with the first column left-aligned and the others right-aligned."""
    cells = [[str(cell) for cell in row] for row in rows]
    first_width, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return "\n".join(
        "  ".join([row[0].ljust(first_width), *map(str.rjust, row[1:], widths)]).rstrip()
        for row in cells
    )


def format_accuracy(metrics: Mapping[str, Any], name: str) -> str:
    """Format the metric `name` with its standard deviation over the splits, if it has one."""
    return format_percent(metrics[name], metrics.get(f"{name}_std"))


def format_summary(metrics: Mapping[str, Any]) -> str:
    """Format the content of a `metrics.json`."""
    duration = f"{metrics['seconds']['total']:.1f} s"
    if metrics["accuracy"] is None:
        table = format_table([["predicted", "images"], *metrics["predicted"].items()])
        return f"{table}\n\n{metrics['images']['test']} images in {duration}, none to score"
    rows = [["class", "tested", "sensitivity", "precision"]] + [
        [name, row["tested"], format_percent(row["sensitivity"]), format_percent(row["precision"])]
        for name, row in metrics["classes"].items()
    ]
    lines = [format_table(rows), ""]
    for name in ACCURACY_METRICS:
        lines.append(f"{name.replace('_', ' '):21}{format_accuracy(metrics, name)}")
    if threshold := metrics.get("alarm", {}).get("threshold"):
        positive = metrics["alarm"]["positive"]
        lines.append(f"{positive} is predicted from a probability of {format_percent(threshold)}")
    return "\n".join([*lines, f"{_format_image_counts(metrics)}, {duration}"])


def _format_image_counts(metrics: Mapping[str, Any]) -> str:
    counts, split_count = metrics["images"], len(metrics["splits"])
    text = f"{counts['train']} training and " if counts["train"] else ""
    text += f"{counts['test']} test images"
    if split_count > 1:
        text += f", {split_count} splits (± is their standard deviation)"
    elif counts["scored"] < counts["test"]:
        text += f", {counts['scored']} scored"
    if counts["unreadable"]:
        text += f", {counts['unreadable']} unreadable"
    return text
