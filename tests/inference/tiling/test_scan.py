"""The sample that a scan keeps of a large scene."""

import numpy as np
from scipy import stats

from bayesunmix.core.progress import report_progress
from bayesunmix.inference.tiling.scan import scan_scene
from bayesunmix.inference.tiling.scheduling import Scheduler
from bayesunmix.inputs.cube import as_cube
from bayesunmix.inputs.scene import Scene
from bayesunmix.simulation.scenes import mix_held_out_spectra
from bayesunmix.simulation.spectra import simulate_smooth_classes
from tests.support.large_scenes import SMALL_LIMITS


def test_sample_is_uniform_and_includes_a_rare_material():
    classes = simulate_smooth_classes(4)
    spectra = mix_held_out_spectra(classes, 0, pixel_count=20_000, absent=["water"]).spectra
    rare_indices = np.arange(15_000, 15_004)
    spectra[rare_indices] = classes["water"][:4]
    spectra[:10_000] = np.nan
    spectra[12_000:13_000:7, 9] = -9999
    scene = Scene(as_cube(spectra.reshape(200, 100, -1)))
    with report_progress(False) as start_stage:
        scene, pixels = scan_scene(scene, True, SMALL_LIMITS, Scheduler(2), start_stage).load_pixels(3)
    assert scene.sample.pixel_count == 10_000
    np.testing.assert_array_equal(pixels.spectra, spectra[pixels.source_indices])
    assert np.isin(rare_indices, pixels.source_indices).all()
    uniform_indices = pixels.source_indices[pixels.sample_rows(600)]
    assert 570 < len(uniform_indices) <= 600
    assert stats.kstest(uniform_indices, stats.uniform(10_000, 10_000).cdf).pvalue > 0.001
