from xml.etree import ElementTree

import numpy as np
import torch

from patchguide.model.attribution import Attribution
from patchguide.report.curve_plot import plot_curve
from patchguide.report.images import render_patch_density


def test_curve_and_marker_align_with_tick_labels():
    curve = np.array([0, 0.4, 1]), np.array([1, 0.8, 0.5])
    svg = ElementTree.fromstring(plot_curve(curve, "a < b", "y", (0.4, 0.8)))
    x, y = (
        {each.text: each.get(axis) for each in svg.findall(f"*[@class='{axis}-tick']")}
        for axis in "xy"
    )
    expected = [(x["0%"], y["100%"]), (x["40%"], y["80%"]), (x["100%"], y["50%"])]
    points = svg.find("{*}polyline").get("points").split()
    assert [tuple(point.split(",")) for point in points] == expected
    assert tuple(map(svg.find("{*}circle").get, ["cx", "cy"])) == expected[1]
    assert float(y["100%"]) < float(y["50%"])


def test_patch_centers_are_drawn_at_their_positions():
    centers = torch.tensor([[50.5, 20.5], [319.5, 0.5]])
    attribution = Attribution(torch.zeros(1, 160, 320), centers, torch.ones(2), 0, None, 2)
    expected = np.zeros((160, 320, 3), np.uint8)
    expected[19:22, 49:52, 0] = expected[:2, 318:, 0] = 255
    assert np.array_equal(np.array(render_patch_density(attribution))[:, -320:], expected)
