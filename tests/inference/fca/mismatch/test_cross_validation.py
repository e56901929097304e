"""The cross-validation of a library on simulated mixtures."""

import pytest

from tests.support.fca_cases import read_settings, score_result


def test_cross_validation_predicts_rmse_and_states_its_limit(result, mixtures):
    rmse = read_settings(result)["calibration"]["rmse"]
    assert rmse == pytest.approx(score_result(result, mixtures.fractions)["rmse"], rel=0.3)
    assert f"RMSE of {rmse:.3f}. That does not validate this map" in result.attrs["notes"]
