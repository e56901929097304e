"""`score` against the closed forms for a normal forecast."""

import numpy as np
import pytest

from bayesunmix.diagnostics import score


def test_score_of_a_known_forecast():
    rng = np.random.default_rng(0)
    scores = score(rng.normal(50, 2, (300, 4000, 1)), rng.normal(50, 2, (4000, 1)))
    assert scores["coverage"] == pytest.approx(0.9, abs=4 * np.sqrt(0.09 / 4000))
    assert scores["crps"] == pytest.approx(2 / np.sqrt(np.pi), abs=4 * 0.81 / np.sqrt(4000))
    assert score(np.zeros((300, 1, 2)), np.array([[0.0, 0.004]]))["coverage"] == pytest.approx(0.9)
