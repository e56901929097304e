"""The options of each model: keywords of `unmix` and of the model's builder, and command-line flags.

The `metadata` of a field holds the `argparse` keywords of its flag. This module imports neither NumPy nor
PyMC, so that `--help` starts quickly.
"""

import math
from argparse import BooleanOptionalAction
from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING, Literal

from bayesunmix.core.errors import InputError
from bayesunmix.core.validation import validate_choice, validate_integer

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from bayesunmix.inputs.known_fractions import FractionsLike

VARIANT_OPTION_NAMES = {
    "default": ("power", "context", "subclasses", "shared_errors"),
    "paper": ("components", "concentration"),
}
MAX_SUBCLASS_COUNT = 8  # per class
VOLUME_MEASURES = ("parallelepiped", "simplex", "distance")
MAX_BASELINE_DEGREE = 10
# Matérn smoothness by kernel name; 0 denotes independent pixels.
KERNEL_SMOOTHNESS = {"dirac": 0.0, "exponential": 0.5, "matern1": 1.0, "matern32": 1.5}
POWER_FLAG = {"help": "likelihood tempering exponent; 1 is none", "type": float, "metavar": "P"}
WIDENING_FLAG = {"help": "variance inflation of the fractions; 0 is none", "type": float, "metavar": "SD"}
SHARED_ERRORS_FLAG = {
    "help": "whether errors are correlated between pixels, for totals (default: yes)",
    "action": BooleanOptionalAction,
}


def _validate_power(power: float | None) -> None:
    if power is not None and not (isinstance(power, Real) and 0 < power <= 1):
        raise InputError(f"power is {power!r}; expected a number above 0 and at most 1")


def _validate_widening(widening: float | None) -> None:
    if widening is not None and not (isinstance(widening, Real) and 0 <= widening <= 1):
        raise InputError(f"widening is {widening!r}; expected a number from 0 to 1")


def _parse_concentration(text: str) -> float | str:
    return text if text == "fit" else float(text)


@dataclass(frozen=True)
class FCAOptions:
    """Options of fractional component analysis, ``model="fca"``.

    Parameters
    ----------
    variant : {"default", "paper"}, optional
        "paper" is Kitamoto's published model. It takes `components` and `concentration`; the default
        variant takes `power`, `context`, `subclasses` and `shared_errors`.
    power : float, optional
        Likelihood tempering exponent in (0, 1]. By default it is chosen from the library.
    context : {"mrf", "none"}, optional
        "mrf" puts a Markov random field on the classes that are present in neighbouring pixels.
    subclasses : int, optional
        Maximum number of subclasses per class, from 1 to 8.
    shared_errors : bool, optional
        Whether the kept draws are reordered to correlate errors between pixels, as they are by default.
        The maps do not depend on it, and the intervals of totals are too narrow without it.
    components : int, optional
        Number of principal components that the published model keeps.
    concentration : float, array_like (endmember,) or "fit", optional
        Dirichlet parameter of the published model. "fit" estimates it, with ``sampler="em"``.
    """

    variant: str | None = field(
        default=None, metadata={"help": "'paper' is Kitamoto's published model", "metavar": "NAME"}
    )
    power: float | None = field(default=None, metadata=POWER_FLAG)
    context: str | None = field(
        default=None,
        metadata={
            "help": "'mrf' couples the classes of neighbouring pixels; 'none' does not",
            "metavar": "NAME",
        },
    )
    subclasses: int | None = field(
        default=None,
        metadata={
            "help": f"maximum number of subclasses per class (default: {MAX_SUBCLASS_COUNT})",
            "type": int,
            "metavar": "N",
        },
    )
    components: int | None = field(
        default=None,
        metadata={"help": "principal components that the variant 'paper' keeps", "type": int, "metavar": "N"},
    )
    concentration: ArrayLike | Literal["fit"] | None = field(
        default=None,
        metadata={
            "help": "Dirichlet parameter of the variant 'paper', or 'fit' with EM",
            "type": _parse_concentration,
            "metavar": "THETA",
        },
    )
    shared_errors: bool | None = field(default=None, metadata=SHARED_ERRORS_FLAG)

    def __post_init__(self) -> None:
        variant = self.variant or "default"
        validate_choice("variant", variant, VARIANT_OPTION_NAMES)
        accepted_names = VARIANT_OPTION_NAMES[variant]
        for name, value in vars(self).items():
            is_unset = value is None or (name == "context" and value == "none")
            if not is_unset and name not in ("variant", *accepted_names):
                raise InputError(
                    f"the variant {variant!r} has no option {name!r}; it takes {', '.join(accepted_names)}"
                )
        _validate_power(self.power)
        if self.subclasses is not None:
            validate_integer("subclasses", self.subclasses, 1, MAX_SUBCLASS_COUNT)


@dataclass(frozen=True)
class NMFOptions:
    """Options of volume-prior NMF, ``model="nmf"``.

    Parameters
    ----------
    volume : {"simplex", "parallelepiped", "distance"}
        Measure of the endmembers' volume that the prior penalises.
    gamma : float, optional
        Non-negative weight of the volume. The default is weak, and scaled from the data.
    endmember_prior : {"invariant", "flat"}
        Base measure of the endmembers. "flat" is the published one.
    band_noise : bool
        Whether each band has its own noise variance.
    brightness : bool
        Whether each pixel has its own brightness factor.
    signed : bool, optional
        Whether endmembers may be negative. By default the data decide.
    baseline : bool or int, optional
        Degree, at most 10, of a polynomial baseline in each pixel. True is degree 1.
    widening : float, optional
        Standard deviation, from 0 to 1, of the variance inflation of the unmeasured fractions. By default it
        is estimated by cross-validation of the known fractions.
    known_fractions : array_like or pandas.DataFrame, optional
        Measured fractions in the shape of the maps, with NaN where nothing was measured.
    """

    volume: str = field(
        default="simplex",
        metadata={"help": "simplex (default), parallelepiped or distance", "metavar": "NAME"},
    )
    gamma: float | None = field(
        default=None, metadata={"help": "weight of the volume (default: weak)", "type": float, "metavar": "G"}
    )
    endmember_prior: str = field(
        default="invariant", metadata={"help": "invariant (default), or flat as published", "metavar": "NAME"}
    )
    band_noise: bool = field(
        default=False,
        metadata={"help": "a noise variance for each band", "action": "store_const", "const": True},
    )
    brightness: bool = field(
        default=False,
        metadata={"help": "a brightness for each pixel", "action": "store_const", "const": True},
    )
    signed: bool | None = field(
        default=None,
        metadata={
            "help": "whether endmembers may be negative (default: from the data)",
            "action": BooleanOptionalAction,
        },
    )
    baseline: bool | int | None = field(
        default=None,
        metadata={"help": "a polynomial baseline for each pixel", "type": int, "metavar": "DEGREE"},
    )
    widening: float | None = field(default=None, metadata=WIDENING_FLAG)
    known_fractions: FractionsLike | None = None  # its flag names a file, so it is an input's flag

    def __post_init__(self) -> None:
        validate_choice("volume", self.volume, VOLUME_MEASURES)
        validate_choice("endmember_prior", self.endmember_prior, ("invariant", "flat"))
        if self.gamma is not None and not (isinstance(self.gamma, Real) and 0 <= self.gamma < math.inf):
            raise InputError(f"gamma is {self.gamma!r}; expected a finite number of at least 0")
        _validate_widening(self.widening)
        if self.baseline is not None and not isinstance(self.baseline, bool):
            validate_integer("baseline", self.baseline, 0, MAX_BASELINE_DEGREE)

    @property
    def baseline_degree(self) -> int | None:
        """The degree of the polynomial baseline, or None if there is none."""
        if self.baseline is None or self.baseline is False:
            return None
        return int(self.baseline)


@dataclass(frozen=True)
class GPOptions:
    """Options of the Gaussian-process field, ``model="gp"``.

    Parameters
    ----------
    kernel : {"exponential", "dirac", "matern1", "matern32"}
        Spatial covariance of the ilr field. "dirac" makes the pixels independent.
    likelihood : {"variable", "white"}
        "variable" models the variation within each class; "white" is the published white noise.
    power : float, optional
        Tempering exponent, in (0, 1], of the likelihood "variable".
    widening : float, optional
        Standard deviation, from 0 to 1, of the variance inflation of the fractions. By default it is
        estimated from the first draws.
    shared_errors : bool
        Whether the kept draws are reordered to correlate errors between pixels, as they are by default.
        The maps do not depend on it, and the intervals of totals are too narrow without it.
    metropolis : bool
        Whether the Langevin samplers apply the Metropolis adjustment.
    """

    kernel: str = field(
        default="exponential",
        metadata={"help": "exponential (default), dirac, matern1 or matern32", "metavar": "NAME"},
    )
    likelihood: str = field(
        default="variable", metadata={"help": "variable (default), or white as published", "metavar": "NAME"}
    )
    power: float | None = field(default=None, metadata=POWER_FLAG)
    widening: float | None = field(default=None, metadata=WIDENING_FLAG)
    shared_errors: bool = field(default=True, metadata=SHARED_ERRORS_FLAG)
    metropolis: bool = field(
        default=True,
        metadata={
            "help": "whether Langevin steps are adjusted (default: yes)",
            "action": BooleanOptionalAction,
        },
    )

    def __post_init__(self) -> None:
        validate_choice("kernel", self.kernel, KERNEL_SMOOTHNESS)
        validate_choice("likelihood", self.likelihood, ("variable", "white"))
        _validate_widening(self.widening)
        _validate_power(self.power)
        if self.power is not None and self.likelihood == "white":
            raise InputError(
                f"power is {self.power!r}, but the likelihood 'white' is not tempered; omit power"
            )


type ModelOptions = FCAOptions | NMFOptions | GPOptions
