"""The report of an interpolation: a text summary, and one self-contained HTML file."""

import json
from pathlib import Path

import jinja2
import numpy as np
import xarray as xr
from scipy import stats

from bayesunmix.report.embedding import encode_data_uri
from bayesunmix.report.interpolation_plots import get_near_mask, plot_part

# Coverage is reported as too low if it is both significantly and substantially below the nominal level.
COVERAGE_SIGNIFICANCE_LEVEL = 0.005
COVERAGE_TOLERANCE = 0.05


def _format_part_names(mask: xr.DataArray) -> str:
    return ", ".join(map(str, mask["part"].values[mask.values]))


def _summarize_cross_validation(result: xr.Dataset) -> list[str]:
    scores = result[["cv_coverage", "cv_rmse", "cv_rmse_of_average"]].dropna("part")
    if scores.sizes["part"] == 0:
        return ["There are too few complete samples to cross-validate, so the intervals are unchecked."]
    level = json.loads(result.attrs["settings"])["level"]
    coverage = scores["cv_coverage"]
    lines = [f"In cross-validation, {level:.0%} intervals held {float(coverage.mean()):.1%} of the samples."]
    is_scored = result["cv_observed"].notnull() & result["cv_mean"].notnull()
    sample_counts = is_scored.sum("sample").sel(part=scores["part"])
    binomial_bound = stats.binom.ppf(COVERAGE_SIGNIFICANCE_LEVEL, sample_counts, level) / sample_counts
    has_low_coverage = coverage < np.minimum(binomial_bound, level - COVERAGE_TOLERANCE)
    if has_low_coverage.any():
        lines.append(f"Caution: the intervals are too narrow for {_format_part_names(has_low_coverage)}.")
    has_no_skill = scores["cv_rmse"] > scores["cv_rmse_of_average"]
    if has_no_skill.any():
        lines.append(f"The sample mean predicts as well as the map for {_format_part_names(has_no_skill)}.")
    return lines


def summarize_interpolation(result: xr.Dataset) -> list[str]:
    """Return lines that report the targets far from every sample, and the outcome of cross-validation."""
    lines = []
    far_count = int(result["far"].sum())
    if far_count > 0:
        unit = "points" if "point" in result.dims else "cells"
        target_count = int(result["far"].count())
        lines.append(f"Flagged as far from every sample: {far_count:,} of {target_count:,} {unit}.")
    if "cv_coverage" in result:
        lines += _summarize_cross_validation(result)
    return lines


def write_interpolation_report(result: xr.Dataset, path: Path) -> None:
    """Write the HTML report of `result`, the output of `interpolate_file`, to `path`."""
    is_near = get_near_mask(result)
    statistics = result.assign(
        mean_value=result["mean"].where(is_near).mean(is_near.dims),
        mean_width=(result["upper"] - result["lower"]).where(is_near).mean(is_near.dims),
    )
    parts = [
        {
            "name": name,
            "figure_uri": encode_data_uri(plot_part(result, name), crop=True),
            "statistics": statistics.sel(part=name),
        }
        for name in result["part"].values
    ]
    source = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    page = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined).render(
        result=result,
        settings=json.loads(result.attrs["settings"]),
        summary_lines=summarize_interpolation(result),
        parts=parts,
    )
    path.write_text(page, encoding="utf-8")
