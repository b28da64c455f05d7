import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

from patchguide import InputError, PatchClassifier
from patchguide.encoders import Fisher
from patchguide.samplers import Even
from tests.helpers import make_striped_dataset


def make_arrays(images_per_class):
    images, labels = make_striped_dataset(images_per_class)
    return torch.cat(images).numpy(), np.array(list("abc"))[labels]


def create_estimator():
    return PatchClassifier(Even(60), encoder=Fisher(4))


def test_estimator_works_in_cross_validation_and_grid_search(image_directory):
    X, y = make_arrays(8)
    assert cross_val_score(create_estimator(), X, y, cv=2).min() > 0.9
    search = GridSearchCV(create_estimator(), {"encoder__gaussians": [2, 3]}, cv=2).fit(X, y)
    encoder = search.best_estimator_.model_.encoder
    assert encoder.gaussians == search.best_params_["encoder__gaussians"]
    assert search.predict([image_directory / "level" / "0.png"]) == ["a"]


@pytest.mark.parametrize(
    ("name", "value"),
    [("encoder__gaussians", -1), ("classifier__kernel", "cubic"), ("mirror", 3), ("sampler", "x")],
)
def test_values_are_validated_in_fit_and_not_in_set_params(name, value):
    estimator = clone(create_estimator().set_params(**{name: value}))
    assert estimator.get_params()[name] == value
    with pytest.raises(InputError, match=f"^{name} must"):
        estimator.fit(*make_arrays(2))


@pytest.mark.parametrize("name", ["encodr", "encoder__gausians", "device__type"])
def test_set_params_rejects_unknown_names(name):
    with pytest.raises(ValueError, match=name):
        create_estimator().set_params(**{name: 1})


def test_clone_is_unfitted_independent_and_fits_identically():
    X, y = make_arrays(3)
    estimator = create_estimator().set_params(encoder__gaussians=3).fit(X, y)
    cloned = clone(estimator)
    with pytest.raises(NotFittedError):
        cloned.predict(X)
    np.testing.assert_array_equal(cloned.fit(X, y).predict_proba(X), estimator.predict_proba(X))
    cloned.set_params(encoder__gaussians=5)
    assert estimator.get_params()["encoder__gaussians"] == 3


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@pytest.mark.parametrize(
    ("targets", "message"), [([0.5, 1.5, 2.5] * 2, "continuous"), ([0, 1, np.nan] * 2, "NaN")]
)
def test_fit_rejects_continuous_and_nan_targets(targets, message):
    with pytest.raises(ValueError, match=message):
        create_estimator().fit(make_arrays(2)[0], targets)


@pytest.mark.parametrize(
    ("parameters", "has_texture"),
    [
        ({"encoder__gaussians": 4, "descriptor__components": 8}, True),
        ({"encoder": Fisher(4)}, False),
        ({"encoder": Fisher(8), "encoder__gaussians": 4}, False),
    ],
)
def test_only_passing_a_stage_removes_the_default_branch(parameters, has_texture):
    estimator = clone(PatchClassifier(Even(60)).set_params(**parameters)).fit(*make_arrays(2))
    assert ("texture" in estimator.model_.extra_branches) == has_texture
