"""The superpixel algorithm, checked against a direct implementation of its energy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, ndimage

from bayesunmix.core.superpixels import segment_image
from tests.support.segmentation import compute_achievable_accuracy


@st.composite
def generate_segmented_image(draw):
    """Return a piecewise constant image with optional noise and gaps, its mask, count and segmentation."""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    height = draw(st.integers(1, 24))
    width = draw(st.integers(2, 24))
    feature_count = draw(st.integers(1, 5))
    image = rng.standard_normal((4, 4, feature_count)).repeat(6, 0).repeat(6, 1)[:height, :width]
    noise_sd = draw(st.sampled_from([0, 0.05, 1]))
    image += noise_sd * rng.standard_normal(image.shape) @ rng.random((feature_count, feature_count))
    valid_mask = rng.random((height, width)) >= draw(st.sampled_from([0, 0.1, 0.4]))
    valid_mask[0, 0] = True
    segment_count = draw(st.integers(1, min(valid_mask.sum(), 30)))
    compactness = draw(st.sampled_from([0, 1, 5]))
    segmentation = segment_image(image[valid_mask], valid_mask, segment_count, compactness)
    return image, valid_mask, segment_count, segmentation


def compute_energy(image, segmentation, label, mean, metric):
    is_member = segmentation.labels == label
    deviations = image[is_member] - mean
    coordinates = np.argwhere(is_member)
    feature_term = np.einsum("pi,ij,pj->", deviations, metric, deviations)
    floor_term = is_member.sum() * segmentation.variance_floor * np.trace(metric)
    spatial_term = segmentation.spatial_weight * np.sum((coordinates - coordinates.mean(0)) ** 2)
    return feature_term + floor_term + spatial_term


@given(generate_segmented_image(), st.sampled_from([1e-3, 0.1, 2]))
def test_means_and_unit_determinant_metrics_minimize_the_energy(case, perturbation_sd):
    image, _, _, segmentation = case
    rng = np.random.default_rng(0)
    feature_count = image.shape[2]
    identity = np.eye(feature_count)
    np.testing.assert_allclose(np.linalg.det(segmentation.metrics), 1)
    for label, (mean, metric) in enumerate(zip(segmentation.means, segmentation.metrics, strict=True)):
        perturbation = perturbation_sd * rng.standard_normal(identity.shape)
        transform = linalg.expm(perturbation - np.trace(perturbation) / feature_count * identity)  # det = 1
        alternatives = [
            (mean, transform.T @ metric @ transform),
            (mean, identity),
            (mean + perturbation[0], metric),
        ]
        min_energy = compute_energy(image, segmentation, label, mean, metric)
        for alternative in alternatives:
            assert compute_energy(image, segmentation, label, *alternative) >= min_energy * (1 - 1e-9)


@given(generate_segmented_image())
def test_energy_is_non_increasing_and_matches_its_definition(case):
    image, _, _, segmentation = case
    assert np.all(np.diff(segmentation.energies) <= 1e-9 * segmentation.energies[0])
    expected = sum(
        compute_energy(image, segmentation, label, mean, metric)
        for label, (mean, metric) in enumerate(zip(segmentation.means, segmentation.metrics, strict=True))
    )
    assert segmentation.energies[-1] == pytest.approx(expected, rel=1e-6)


@given(generate_segmented_image())
def test_segments_are_connected_and_have_the_requested_count(case):
    _, valid_mask, segment_count, segmentation = case
    assert np.array_equal(segmentation.labels >= 0, valid_mask)
    _, island_count = ndimage.label(valid_mask)
    assert len(segmentation.means) == max(segment_count, island_count)
    for label in range(len(segmentation.means)):
        _, component_count = ndimage.label(segmentation.labels == label)
        assert component_count == 1


def test_weak_edge_is_detected_under_anisotropic_variability():
    """The step is a fifth of the variability, whose direction differs between the two regions."""
    rng = np.random.default_rng(0)
    rows, columns = np.indices((60, 60))
    true_labels = (np.hypot(rows - 27, columns - 33) < 19).astype(int)
    variability = rng.standard_normal((60, 60, 1)) * np.eye(3)[true_labels]
    image = variability + 0.2 * true_labels[..., None] * [0, 0, 1]
    features = image.reshape(-1, 3) + 0.02 * rng.standard_normal((3600, 3))
    segmentation = segment_image(features, np.ones((60, 60), bool), 30)
    assert segmentation.energies[-1] < segmentation.energies[0]
    assert compute_achievable_accuracy(segmentation.labels, true_labels) > 0.97
