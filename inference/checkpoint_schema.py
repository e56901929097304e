"""The stored form of a checkpoint's global stage. Only the version that wrote one reads it."""

import json
from typing import Any

import pandas as pd
import xarray as xr

from bayesunmix.diagnostics.check_results import Check, CheckResults
from bayesunmix.diagnostics.outliers import OutlierRule
from bayesunmix.diagnostics.whitening import ResidualWhitener
from bayesunmix.inference.fitted_model import decode_sampler, decode_warning, encode_sampler, encode_warning
from bayesunmix.inference.records import FitDiagnostics
from bayesunmix.inference.tiling.config import TileConfig
from bayesunmix.result.preview import PreviewGrid
from bayesunmix.result.schema import VariableSpec, build_group, read_group

TILE_VARIABLES = {
    "scene_shape": VariableSpec("scene_axis", int),
    "block_size": VariableSpec(dtype=int),
    "band_mask": VariableSpec("input_band", bool),
    "spectrum_mean": VariableSpec("endmember band"),
    "preview_step": VariableSpec(dtype=int),
    "max_preview_pixels": VariableSpec(dtype=int),
    "kept_draw_count": VariableSpec(dtype=int),
    "random_seed": VariableSpec(dtype=str),  # in decimal, as it may exceed 64 bits
    "shade_index": VariableSpec(dtype=int),
    "has_photometric_shade": VariableSpec(dtype=bool),
    "has_shared_errors": VariableSpec(dtype=bool),
    "residual_whitener": VariableSpec("band direction", finite=False),
    "whitened_endmembers": VariableSpec("endmember direction", finite=False),
    "residual_variances": VariableSpec("variance_term", finite=False),
    "outlier_score_threshold": VariableSpec(finite=False),
    "common_residual_direction": VariableSpec("direction", finite=False),
    "common_residual_threshold": VariableSpec(finite=False),
    "absorbed_direction": VariableSpec("band", finite=False),
    "absorbed_centre": VariableSpec(finite=False),
    "absorbed_threshold": VariableSpec(finite=False),
    "min_pixel_rms": VariableSpec(),
}


def encode_tile_config(config: TileConfig) -> dict[str, xr.Dataset]:
    """Return the groups that store `config`."""
    rule = config.outlier_rule
    values = {
        "scene_shape": config.scene_shape,
        "block_size": config.block_size,
        "band_mask": config.band_mask,
        "spectrum_mean": config.spectrum_mean,
        "preview_step": config.preview_grid.step,
        "max_preview_pixels": config.preview_grid.max_pixel_count,
        "kept_draw_count": config.keep_draws,
        "random_seed": str(config.random_seed),
        "shade_index": config.shade_index,
        "has_photometric_shade": config.has_photometric_shade,
        "has_shared_errors": config.has_shared_errors,
        "residual_whitener": rule.whitener.matrix,
        "whitened_endmembers": rule.whitener.endmembers,
        "residual_variances": rule.whitener.variances,
        "outlier_score_threshold": rule.score_threshold,
        "common_residual_direction": rule.shared_direction,
        "common_residual_threshold": rule.shared_threshold,
        "absorbed_direction": rule.absorbed_direction,
        "absorbed_centre": rule.absorbed_range[0],
        "absorbed_threshold": rule.absorbed_range[1],
        "min_pixel_rms": rule.min_rms,
    }
    return {
        "sampler": encode_sampler(config.conditional_sampler),
        "tiles": build_group(TILE_VARIABLES, values),
    }


def decode_tile_config(groups: dict[str, xr.Dataset], model: str) -> TileConfig:
    """Return the configuration that `encode_tile_config` stored as `groups`."""
    values = read_group(TILE_VARIABLES, groups["tiles"])
    rule = OutlierRule(
        ResidualWhitener(
            values["residual_whitener"], values["whitened_endmembers"], values["residual_variances"]
        ),
        score_threshold=values["outlier_score_threshold"],
        shared_direction=values["common_residual_direction"],
        shared_threshold=values["common_residual_threshold"],
        absorbed_direction=values.get("absorbed_direction"),
        absorbed_range=(values["absorbed_centre"], values["absorbed_threshold"]),
        min_rms=values["min_pixel_rms"],
    )
    return TileConfig(
        conditional_sampler=decode_sampler(groups["sampler"], model),
        block_size=values["block_size"],
        scene_shape=tuple(values["scene_shape"].tolist()),
        band_mask=values["band_mask"],
        spectrum_mean=values["spectrum_mean"],
        outlier_rule=rule,
        preview_grid=PreviewGrid(values["preview_step"], values["max_preview_pixels"]),
        keep_draws=values["kept_draw_count"],
        random_seed=int(values["random_seed"]),
        shade_index=values.get("shade_index"),
        has_photometric_shade=values["has_photometric_shade"],
        has_shared_errors=values["has_shared_errors"],
    )


def _encode_check(check: Check) -> dict[str, Any]:
    warning = check.warning and encode_warning(check.warning)
    return {"name": check.name, "value": check.value, "limit": check.limit, "warning": warning}


def _decode_check(stored: dict[str, Any]) -> Check:
    warning = stored["warning"] and decode_warning(stored["warning"])
    return Check(stored["name"], stored["value"], stored["limit"], warning)


def _drop_coordinate_attributes(group: xr.Dataset) -> xr.Dataset:
    """Drop the coordinates' attributes: those of the bands are the user's, and may not be serialisable."""
    return group.assign_coords(group.coords.to_dataset().drop_attrs().coords)


def encode_global_stage(
    global_result: xr.DataTree, diagnostics: FitDiagnostics, tile_config: TileConfig
) -> xr.DataTree:
    """Return the tree that a checkpoint stores."""
    attributes = {
        "convergence": diagnostics.convergence.to_dict(orient="index"),
        "checks": [_encode_check(check) for check in diagnostics.checks.checks],
        "warnings": [encode_warning(warning) for warning in diagnostics.model_warnings],
    }
    groups = {
        "/": xr.Dataset(attrs={name: json.dumps(value) for name, value in attributes.items()}),
        "check_details": diagnostics.checks.details,
        **encode_tile_config(tile_config),
        **{f"result{node.path}".rstrip("/"): node.to_dataset() for node in global_result.subtree},
    }
    return xr.DataTree.from_dict({name: _drop_coordinate_attributes(group) for name, group in groups.items()})


def _read_child_groups(parent: xr.DataTree, band_coords: xr.Coordinates) -> dict[str, xr.Dataset]:
    groups = {name: child.to_dataset().drop_encoding() for name, child in parent.children.items()}
    return {
        name: group.assign_coords(band_coords) if "band" in group.coords else group
        for name, group in groups.items()
    }


def decode_global_stage(
    tree: xr.DataTree, band_coords: xr.Coordinates
) -> tuple[xr.DataTree, FitDiagnostics, TileConfig]:
    """Return the arguments of `encode_global_stage`. `band_coords` are those of the bands in use."""
    stored_result = tree.children["result"]
    global_result = xr.DataTree.from_dict(
        {"/": xr.Dataset(attrs=stored_result.attrs)} | _read_child_groups(stored_result, band_coords)
    )
    groups = _read_child_groups(tree, band_coords)
    tile_config = decode_tile_config(groups, json.loads(global_result.attrs["settings"])["model"])
    attributes = {name: json.loads(text) for name, text in tree.attrs.items()}
    checks = [_decode_check(check) for check in attributes["checks"]]
    diagnostics = FitDiagnostics(
        convergence=pd.DataFrame.from_dict(attributes["convergence"], orient="index"),
        checks=CheckResults(checks, tile_config.outlier_rule, groups["check_details"]),
        model_warnings=[decode_warning(warning) for warning in attributes["warnings"]],
    )
    return global_result, diagnostics, tile_config
