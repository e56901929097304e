"""Laboratory mixtures with prepared or measured fractions."""

from dataclasses import dataclass

import numpy as np

from bayesunmix.core.types import AnyArray
from bayesunmix.simulation.datasets import ClassSpectra, load_arrays
from bayesunmix.simulation.scenes import Mixtures
from bayesunmix.simulation.spectra import compute_class_means

LABORATORY_SET_NAMES = "carbs", "nir_ethanol_water", "mars_analog", "feely_tir"
# (set name, model, whether the endmembers are withheld)
LABORATORY_RUNS = [
    (name, model, is_blind)
    for name in LABORATORY_SET_NAMES
    for model in ("fca", "nmf")
    for is_blind in (False, True)
    if not (is_blind and name == "feely_tir")  # 91 rocks cannot identify 17 endmembers
]


@dataclass(frozen=True)
class LaboratorySet:
    """Spectra of mixtures, with their fractions and the spectra of their components."""

    spectra: AnyArray  # (sample, band)
    fractions: AnyArray  # (sample, endmember); rows sum to 1
    library: ClassSpectra | AnyArray  # classes, or one spectrum per component (endmember, band)

    @property
    def endmembers(self) -> AnyArray:
        """One spectrum per component, (endmember, band): the class means, if `library` has classes."""
        return compute_class_means(self.library) if isinstance(self.library, dict) else self.library


def load_laboratory_set(name: str) -> LaboratorySet:
    """Return the set `name`. If it has no pure spectra, they are regressed on the fractions."""
    arrays = load_arrays(f"mixtures/{name}")
    spectra = arrays["spectra"]
    fractions = arrays["fractions"] / arrays["fractions"].sum(1, keepdims=True)
    if "library" in arrays:
        classes = {
            str(label): arrays["library"][arrays["library_classes"] == label] for label in arrays["names"]
        }
        return LaboratorySet(spectra, fractions, classes)
    if "endmembers" in arrays:
        return LaboratorySet(spectra, fractions, arrays["endmembers"])
    return LaboratorySet(spectra, fractions, np.linalg.lstsq(fractions, spectra)[0])


def load_laboratory_case(name: str) -> Mixtures:
    """Return the set `name` as a scorecard case, with one library spectrum per component."""
    samples = load_laboratory_set(name)
    library = {str(index): spectrum[None] for index, spectrum in enumerate(samples.endmembers)}
    return Mixtures(samples.spectra.astype(float), samples.fractions, library)
