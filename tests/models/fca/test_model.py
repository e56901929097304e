"""The log density of the FCA model, against the reference implementation."""

import numpy as np
import pytest

from bayesunmix.inference.steps.model_access import get_model_data
from bayesunmix.models import fractional_components
from tests.support import fca_reference


@pytest.mark.usefixtures("interpreted")
def test_logp_matches_reference_density(mixtures):
    subclass_gains = np.array([[0.5], [1], [2]]).repeat(30, 0) ** np.linspace(-1, 1, 40)
    library = {name: subclass_gains * spectra[:90] for name, spectra in mixtures.library.items()}
    model = fractional_components(mixtures.spectra[:30], library, power=0.6, subclasses=3)
    assert model["subclass_weight"].get_value().shape == (3, 3)
    fractions = mixtures.fractions[:30]
    prevalence = np.array([0.2, 0.5, 0.9])
    point = model.initial_point() | {
        "abundances": fractions,
        "prevalence": prevalence,
        "subclass": np.arange(30) % 3,
    }
    values = get_model_data(model) | point
    log_likelihood = fca_reference.compute_log_likelihood(values, values["observed_scores"], fractions)
    expected = np.sum(0.6 * log_likelihood + fca_reference.compute_log_prior(prevalence, fractions))
    logp = model.compile_logp([model[name] for name in ("abundances", "scores", "tempering")])
    assert logp(point) == pytest.approx(expected)
    assert logp(point | {"abundances": fractions * 1.01}) == -np.inf
