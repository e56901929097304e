"""Regression of the fractions on the spectra, trained on synthetic mixtures of a library or on assays."""

import warnings

import numpy as np
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, LeaveOneOut
from sklearn.neural_network import MLPRegressor

from bayesunmix.core.geometry import closure
from bayesunmix.core.types import BoolArray, FloatArray, Matrix
from bayesunmix.simulation.scenes import mix_held_out_spectra

TRAINING_SEED = 100
LIBRARY_REPEAT_COUNT = 20  # so that the half of a class that is mixed contains nearly all its spectra
MAX_PRINCIPAL_COMPONENT_COUNT = 24
FOREST_TRAINING_PIXEL_COUNT = 4000
NETWORK_TRAINING_PIXEL_COUNT = 20_000
MAX_PLS_COMPONENT_COUNT = 12


def _build_training_set(
    spectra: Matrix, classes: list[Matrix], pixel_count: int, whiten: bool
) -> tuple[Matrix, Matrix, Matrix]:
    """Return the features and the fractions of synthetic mixtures, and the features of `spectra`.

    Features are the bands or, with `whiten`, whitened principal components. The mixtures come from the
    same simulator as the test scenes, which favours these baselines.
    """
    repeated_classes = {
        str(index): np.tile(members, (LIBRARY_REPEAT_COUNT, 1)) for index, members in enumerate(classes)
    }
    mixtures = mix_held_out_spectra(repeated_classes, TRAINING_SEED, pixel_count)
    if not whiten:
        return mixtures.spectra, mixtures.fractions, spectra
    component_count = min(MAX_PRINCIPAL_COMPONENT_COUNT, spectra.shape[1])
    pca = PCA(component_count, whiten=True, random_state=0).fit(mixtures.spectra)
    return pca.transform(mixtures.spectra), mixtures.fractions, pca.transform(spectra)


def predict_random_forest(spectra: Matrix, classes: list[Matrix], whiten: bool = True) -> FloatArray:
    """Return the predictions (tree, pixel, class) of 100 trees, which are scored as draws."""
    features, fractions, test_features = _build_training_set(
        spectra, classes, FOREST_TRAINING_PIXEL_COUNT, whiten
    )
    forest = RandomForestRegressor(100, max_features=1 / 3 if whiten else "sqrt", random_state=0)
    forest.fit(features, fractions)
    return np.array([tree.predict(test_features) for tree in forest.estimators_])


def predict_neural_network(spectra: Matrix, classes: list[Matrix]) -> Matrix:
    """Return the fractions (pixel, class) from a perceptron with two hidden layers of 128 units."""
    features, fractions, test_features = _build_training_set(
        spectra, classes, NETWORK_TRAINING_PIXEL_COUNT, whiten=True
    )
    network = MLPRegressor(hidden_layer_sizes=(128, 128), max_iter=60, early_stopping=True, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        network.fit(features.astype(np.float32), fractions.astype(np.float32))
    return closure(network.predict(test_features).clip(1e-9))


def predict_pls(spectra: Matrix, fractions: Matrix, training_mask: BoolArray) -> Matrix:
    """Return the fractions of all rows by partial least squares, with its size chosen by leave-one-out."""
    max_component_count = min(training_mask.sum() - 2, MAX_PLS_COMPONENT_COUNT)
    search = GridSearchCV(
        PLSRegression(scale=False),
        {"n_components": range(1, max_component_count + 1)},
        scoring="neg_mean_squared_error",
        cv=LeaveOneOut(),
    )
    return search.fit(spectra[training_mask], fractions[training_mask]).predict(spectra)
