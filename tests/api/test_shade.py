"""`shade=`: a shade class, and photometric shade."""

import numpy as np
import pytest

import bayesunmix as bu
from bayesunmix.simulation.spectra import compute_class_means, simulate_smooth_classes
from tests.support.large_scenes import MODEL_OPTIONS
from tests.support.options import SEEDED_OPTIONS, SHORT_RUN_OPTIONS


@pytest.mark.parametrize("name", ["fca", "nmf", "gp"])
def test_shade_class_is_removed_from_every_draw(tmp_path, name):
    rng, spectra = np.random.default_rng(0), compute_class_means(simulate_smooth_classes())
    fractions, shade = rng.dirichlet([2, 2, 2], 200), rng.uniform(0, 0.7, (200, 1))
    cube = ((1 - shade) * fractions @ spectra + rng.normal(0, 0.002, (200, 40))).reshape(10, 20, 40)
    library = {"a": spectra[0], "dark": np.zeros(40), "b": spectra[1], "c": spectra[2]}
    result = bu.unmix(
        cube, library, shade="dark", adapt=False, **MODEL_OPTIONS[name] | SEEDED_OPTIONS | {"draws": 50}
    )
    maps, draws = result["maps"], result["draws"]["abundances"]
    assert list(maps["endmember"].values) == list(result["classes"]["endmember"].values) == ["a", "b", "c"]
    np.testing.assert_allclose(draws.sum("endmember"), 1, atol=1e-5)
    np.testing.assert_allclose(draws.mean("sample"), maps["abundance_mean"], atol=1e-5)
    assert np.abs(maps["abundance_mean"].values.reshape(-1, 3) - fractions).mean() < 0.03
    assert np.corrcoef(maps["shade"].values.ravel(), shade.ravel())[0, 1] > 0.95
    if name == "fca":
        assert "Shade" in bu.report(result, tmp_path / "report.html").read_text(encoding="utf-8")
        applied = bu.unmix(cube, apply=result, shade="Dark", **SEEDED_OPTIONS)
        assert np.abs(applied["maps"]["abundance_mean"] - maps["abundance_mean"]).mean() < 0.01


def test_photometric_shade_equals_the_loss_of_brightness():
    rng, spectra = np.random.default_rng(0), compute_class_means(simulate_smooth_classes())
    shade = rng.uniform(0, 0.4, (200, 1))
    cube = (1 - shade) * rng.dirichlet([2, 2, 2], 200) @ spectra + rng.normal(0, 0.002, (200, 40))
    for options in {}, {"model": "nmf", "brightness": True}:
        result = bu.unmix(cube, spectra, shade=True, adapt=False, **options | SHORT_RUN_OPTIONS)
        assert np.abs(result["maps"]["shade"].values - shade[:, 0]).mean() < 0.02
    for overrides, message in [
        ({"model": "nmf"}, "no photometric shade"),
        ({"shade": "dark"}, "no class 'dark'"),
        ({"endmembers": spectra[:2], "shade": "endmember_1"}, "one class is left"),
    ]:
        with pytest.raises(bu.InputError, match=message):
            bu.unmix(**{"cube": cube, "endmembers": spectra, "shade": True} | overrides)
