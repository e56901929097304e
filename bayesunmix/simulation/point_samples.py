"""Point samples of compositions for `interpolate`: simulated ones, and splits of real surveys."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesunmix.core.geometry import closure, ilr_inverse
from bayesunmix.core.types import Matrix
from bayesunmix.simulation.datasets import DATA_DIRECTORY

FOURIER_FEATURE_COUNT = 400
SPLIT_COUNT = 10  # random splits of a real survey that a score is averaged over


@dataclass(frozen=True)
class SurveyTable:
    """The file and the columns of a real survey. Column names are separated by spaces."""

    file_stem: str
    coordinate_columns: str
    part_columns: str
    detection_limit: float = 0  # lower values are replaced by 0


SURVEY_TABLES = {
    "gemas": SurveyTable("gemas", "Xcoord Ycoord", "sand silt clay"),
    "kola": SurveyTable("kola", "XCOO YCOO", "Al2O3 CaO Fe2O3 K2O MgO MnO Na2O P2O5 SiO2 TiO2 LOI"),
    "jura": SurveyTable("jura", "Xloc Yloc", "Cd Co Cr Cu Ni Pb Zn"),
    "petrel": SurveyTable("petrel", "long lat", "mud sand gravel"),
    "meuse": SurveyTable("meuse", "x y", "cadmium copper lead zinc"),
    "ngsa": SurveyTable("ngsa", "LONGITUDE LATITUDE", "Al Ca FeT K Mg Mn Na P Si Ti"),
    "petrel, under 3% as 0": SurveyTable("petrel", "long lat", "mud sand gravel", detection_limit=3),
}


class SurveySplit(NamedTuple):
    """Training samples, and held-out samples to predict."""

    points: Matrix  # (sample, axis)
    values: Matrix  # (sample, part)
    targets: Matrix  # (target, axis)
    target_values: Matrix  # (target, part); rows sum to 1


def load_survey_split(
    name: str, seed: int, max_sample_count: int = 1500, target_count: int | None = None
) -> SurveySplit:
    """Return a random split of the survey `name`. By default a fifth of the samples are held out."""
    survey = SURVEY_TABLES[name]
    axes = survey.coordinate_columns.split()
    parts = survey.part_columns.split()
    table = pd.read_csv(DATA_DIRECTORY / "points" / f"{survey.file_stem}.csv")
    if name == "ngsa":  # "Tc" is the coarse topsoil; a negative value is below the detection limit
        table = table[table["CODE"] == "Tc"].rename(columns=lambda column_name: column_name.split()[0])
    table = table[axes + parts].dropna()
    table[parts] = table[parts].where(table[parts] >= survey.detection_limit, 0)
    table = table.iloc[np.random.default_rng(seed).permutation(len(table))[:max_sample_count]]
    if target_count is None:
        target_count = len(table) // 5
    targets, points = np.split(table[axes].to_numpy(float), [target_count])
    target_values, values = np.split(table[parts].to_numpy(float), [target_count])
    return SurveySplit(points, values, targets, closure(target_values))


def simulate_random_fields(
    rng: np.random.Generator, coordinates: Matrix, field_count: int, length_scale: float
) -> Matrix:
    """Return fields (point, field) with unit variance and an exponential covariance.

    They are sums of random Fourier features with Cauchy frequencies, and so approximately Gaussian.
    """
    fields = np.zeros((field_count, len(coordinates)))
    for field in fields:
        numerators = rng.standard_normal((FOURIER_FEATURE_COUNT, coordinates.shape[1]))
        frequencies = numerators / rng.standard_normal((FOURIER_FEATURE_COUNT, 1))
        for frequency in frequencies:
            field += np.cos(coordinates @ frequency / length_scale + rng.uniform(0, 2 * np.pi))
    return fields.T * (2 / FOURIER_FEATURE_COUNT) ** 0.5


def simulate_survey(
    seed: int = 0,
    sample_count: int = 80,
    target_count: int = 20,
    part_count: int = 3,
    nugget: float = 0.3,
    length_scale: float = 0.3,
) -> SurveySplit:
    """Return compositions on the unit square, whose ilr are random fields plus noise with SD `nugget`."""
    rng = np.random.default_rng(seed)
    coordinates = rng.random((sample_count + target_count, 2))
    latent = simulate_random_fields(rng, coordinates, part_count - 1, length_scale)
    compositions = ilr_inverse(latent + rng.normal(0, nugget, latent.shape))
    points, targets = np.split(coordinates, [sample_count])
    values, target_values = np.split(compositions, [sample_count])
    return SurveySplit(points, values, targets, target_values)
