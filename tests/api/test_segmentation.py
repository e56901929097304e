"""`superpixels`, through the public interface."""

from itertools import product

import numpy as np
import pytest
import xarray as xr

import bayesunmix as bu
from bayesunmix.core.superpixels import compute_principal_scores
from bayesunmix.simulation.datasets import load_arrays
from tests.support.options import requires_data
from tests.support.segmentation import compute_achievable_accuracy

SLIC_COMPACTNESS_VALUES = 0.01, 0.03, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5, 1, 3, 10


def test_black_and_uniform_colours_give_segments_of_similar_size():
    image = np.zeros((40, 60, 3), np.uint8)
    sizes = np.bincount(bu.superpixels(image, 24).values.ravel())
    assert sizes[0] == 0
    assert 40 < sizes[1:].min() <= sizes.max() < 200
    image[7:23, 11:38] = 200, 30, 30
    assert compute_achievable_accuracy(bu.superpixels(image, 24).values, image[..., 0]) == 1


def test_labels_preserve_coordinates_and_gaps_and_are_scale_invariant(mixtures):
    values = mixtures.spectra.reshape(30, 40, -1).copy()
    values[:5, :5] = np.nan
    values[10, 10] = -9999
    values[..., 3] = np.nan
    cube = xr.DataArray(values, {"y": 5.0 - np.arange(30), "x": np.arange(40)}, ("y", "x", "band"))
    labels = bu.superpixels(cube.transpose("band", ...), n_segments=20)
    assert labels.dims == ("y", "x")
    assert labels.xindexes.keys() == cube.xindexes.keys()
    assert all(labels.indexes[dim].equals(cube.indexes[dim]) for dim in ("y", "x"))
    assert np.array_equal(labels == 0, ~(values[..., 0] > -9999))
    assert set(np.unique(labels)) == set(range(21))
    assert np.array_equal(bu.superpixels(np.where(values > -9999, 1024 * values, np.nan), 20), labels)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"cube": np.ones((9, 9))}, "need an image"),
        ({"cube": np.full((9, 9, 3), np.nan)}, "no valid pixel"),
        ({"n_segments": 82}, "81 valid pixels"),
        ({"n_segments": 0}, "n_segments is 0; expected an integer"),
        ({"compactness": np.nan}, "compactness is nan"),
        ({"components": 50}, "components is 50; expected an integer from 1 to 20"),
        ({"metric": "cosine"}, "metric is 'cosine'"),
    ],
)
def test_invalid_input_raises_input_error(overrides, message):
    with pytest.raises(bu.InputError, match=message):
        bu.superpixels(**{"cube": np.ones((9, 9, 3)), "n_segments": 4} | overrides)


@requires_data
@pytest.mark.slow
@pytest.mark.parametrize("segment_count", [100, 200, 500])
def test_accuracy_on_indian_pines_exceeds_that_of_tuned_slic(segment_count):
    slic = pytest.importorskip("skimage.segmentation").slic
    arrays = load_arrays("scenes/indian_pines")
    cube = arrays["cube"]
    true_labels = arrays["labels"]
    spectra = cube.reshape(-1, cube.shape[2])
    images = [compute_principal_scores(spectra, count).reshape(*cube.shape[:2], count) for count in (3, 5)]
    baselines = [
        slic(image, segment_count, compactness, convert2lab=False)
        for image, compactness in product([*images, cube], SLIC_COMPACTNESS_VALUES)
    ]
    for mask in true_labels >= 0, true_labels > 0:  # all pixels, and the labelled ones
        accuracies = [
            compute_achievable_accuracy(baseline[mask], true_labels[mask]) for baseline in baselines
        ]
        best_baseline = baselines[np.argmax(accuracies)]
        labels = bu.superpixels(cube, len(np.unique(best_baseline))).values
        assert compute_achievable_accuracy(labels[mask], true_labels[mask]) > max(accuracies)
