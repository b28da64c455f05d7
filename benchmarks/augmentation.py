"""Accuracy on `steel` under conditions that its training images lack, with and without `augment`.

The test images are edited with SciPy, not with the transforms that training uses.
"""

from statistics import mean

import numpy as np
import torch
from scipy import ndimage

from benchmarks.accuracy import create_splits
from benchmarks.common import create_argument_parser, measure_runtime, print_table
from patchguide import Model, default_stages, read_image

AUGMENTATIONS = [[], ["rotation", "blur"], ["rotation", "scale", "gain", "blur", "noise"]]
CONDITIONS = {
    "unchanged": lambda x: x,
    "45°, mirrored corners": lambda x: ndimage.rotate(x, 45, reshape=False, order=1, mode="mirror"),
    "45°, black corners": lambda x: ndimage.rotate(x, 45, reshape=False, order=1),
    "45°, center only": lambda x: ndimage.rotate(x, 45, reshape=False, order=1)[30:-30, 30:-30],
    "blur, σ = 1": lambda x: ndimage.gaussian_filter(x, 1),
    "gain 0.7": lambda x: 0.7 * x,
    "noise, σ = 0.04": lambda x: (x + np.random.default_rng(0).normal(0, 0.04, x.shape)).clip(0, 1),
}


@torch.no_grad()
def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    options = parser.parse_args()
    results = {name: [[] for _ in AUGMENTATIONS] for name in [*CONDITIONS, "seconds to fit"]}
    for train, test in create_splits(options.data, "steel", options.seeds):
        arrays = [read_image(sample.path)[0].numpy() for sample in test]
        training_set = [read_image(s.path) for s in train], [s.label for s in train]
        models = [Model(**default_stages(), symmetry="auto", augment=a) for a in AUGMENTATIONS]
        for model, seconds in zip(models, results["seconds to fit"], strict=True):
            model.to(options.device)
            seconds.append(measure_runtime(lambda m=model, x=training_set: m.fit(*x))[0])
        for name, edit in CONDITIONS.items():
            images = torch.from_numpy(np.stack([*map(edit, arrays)]))[:, None]
            for model, accuracies in zip(models, results[name], strict=True):
                pairs = zip(model(images).argmax(1).tolist(), test, strict=True)
                accuracies.append(100 * mean(model.classes[i] == s.label for i, s in pairs))
    rows = [[name, *(f"{mean(each):.1f}" for each in row)] for name, row in results.items()]
    print_table([["", *(",".join(names) or "none" for names in AUGMENTATIONS)], *rows])


if __name__ == "__main__":
    main()
