"""A sweep's plots. They use matplotlib's object-oriented API, which has no global state."""

from collections.abc import Mapping, Sequence

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

MAX_LABEL_LENGTH = 69
Point = tuple[float, float, float]
"""x, y and the half-length of y's error bar."""


def plot_series(series: Mapping[str, Sequence[Point]], x_label: str, y_label: str) -> Figure:
    """Plot one line with error bars for each entry of `series`."""
    figure = Figure((8, 4.5), layout="constrained")
    axes = _create_axes(figure, x_label, y_label)
    for index, (name, points) in enumerate(series.items()):
        x, y, errors = zip(*sorted(points), strict=True)
        axes.errorbar(
            x,
            y,
            errors,
            capsize=3,
            label=_escape_label(name),
            linestyle=["-", "--", ":"][index // 10 % 3],
            marker="osD^v"[index % 5],
            color=colormaps["tab10"](index % 10),
        )
    ticks = sorted({point[0] for points in series.values() for point in points})
    if ticks[0] > 0 and ticks[-1] >= 8 * ticks[0]:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    if len(ticks) <= 12:
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    if len(series) > 1:
        figure.legend(loc="outside right upper", fontsize="small")
    return figure


def plot_error_bars(values: Mapping[str, tuple[float, float]], x_label: str) -> Figure:
    """Plot one row for each name, with its value and the half-length of its error bar."""
    figure = Figure((8, 1 + 0.25 * len(values)), layout="constrained")
    axes = figure.subplots()
    x, errors = zip(*values.values(), strict=True)
    axes.errorbar(x, range(len(x)), xerr=errors, fmt="o", capsize=3)
    axes.set_yticks(range(len(x)), map(_escape_label, values), fontsize="small")
    axes.set(xlabel=x_label, ylim=(len(x) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    return figure


def _create_axes(figure: Figure, x_label: str, y_label: str) -> Axes:
    axes = figure.subplots()
    axes.set(xlabel=_escape_label(x_label), ylabel=y_label)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    return axes


def _escape_label(text: str) -> str:
    """Truncate `text`. matplotlib parses `$` as math, and hides labels that start with `_`."""
    if len(text) > MAX_LABEL_LENGTH:
        text = f"…{text[1 - MAX_LABEL_LENGTH :]}"
    return text.replace("$", r"\$").lstrip("_")
