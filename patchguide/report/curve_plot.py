"""Plots a run's curves from an SVG template, because matplotlib takes half a second to import."""

import math

import numpy as np

from patchguide.report.html import render_template

MAX_CURVE_POINTS = 500
LEFT, RIGHT, TOP, BOTTOM = 64, 388, 10, 268
"""The edges of the axes, in pixels."""
X_LIMITS = (-0.02, 1.02)
MAX_Y_INTERVALS = 7


def plot_curve(
    curve: tuple[np.ndarray, np.ndarray],
    x_label: str,
    y_label: str,
    operating_point: tuple[float, float] | None,
) -> str:
    """Return the SVG of a `curve` of x and y fractions, with a marker at `operating_point`."""
    x, y = curve
    indices = np.unique(np.linspace(0, len(x) - 1, MAX_CURVE_POINTS).round().astype(int))
    y_min = min(0.9, y.min(), operating_point[1] if operating_point else 1)
    margin = 0.04 * (1 - y_min)
    y_limits = y_min - margin, 1 + margin
    step = next(each for each in (2, 5, 10, 20) if 100 * (1 - y_min) <= MAX_Y_INTERVALS * each)

    def to_pixels(x: float, y: float) -> tuple[float, float]:
        return (
            round(
                LEFT + (RIGHT - LEFT) * float((x - X_LIMITS[0]) / (X_LIMITS[1] - X_LIMITS[0])), 1
            ),
            round(
                BOTTOM + (TOP - BOTTOM) * float((y - y_limits[0]) / (y_limits[1] - y_limits[0])), 1
            ),
        )

    y_percentages = range(100, math.ceil(100 * y_limits[0]) - 1, -step)
    return render_template(
        "curve.svg",
        left=LEFT,
        right=RIGHT,
        top=TOP,
        bottom=BOTTOM,
        x_label=x_label,
        y_label=y_label,
        x_ticks={each: to_pixels(each / 100, 1)[0] for each in range(0, 101, 20)},
        y_ticks={each: to_pixels(0, each / 100)[1] for each in y_percentages},
        points=map(to_pixels, x[indices].tolist(), y[indices].tolist()),
        marker=to_pixels(*operating_point) if operating_point else None,
    )
