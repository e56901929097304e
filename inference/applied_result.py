"""`apply=`: use a result's fitted model for another scene."""

import json

import numpy as np
import pandas as pd
import xarray as xr

from bayesunmix.core.errors import InputError
from bayesunmix.core.names import format_names
from bayesunmix.core.progress import StartStage
from bayesunmix.inference.config import SamplerConfig
from bayesunmix.inference.fitted_model import FittedModel, decode_fitted_model
from bayesunmix.inference.records import GlobalFit
from bayesunmix.inputs.band_matching import check_positional_match, describe_axis, has_centres, match_bands
from bayesunmix.inputs.band_order import ASSUMED_ORDER_ATTRIBUTE
from bayesunmix.inputs.bands import get_band_names, get_good_band_mask
from bayesunmix.inputs.cube import append_notes, get_notes
from bayesunmix.inputs.library_matching import check_band_order
from bayesunmix.inputs.resampling import MISSING_INDEX
from bayesunmix.inputs.scene import Scene
from bayesunmix.inputs.units import (
    UNIT_CHECK_SAMPLE_SIZE,
    describe_negative_reflectance,
    estimate_library_scale,
)
from bayesunmix.inputs.unmixing_input import UnmixingInput
from bayesunmix.result.migrations import migrate_result
from bayesunmix.result.schema import DECODING_ERRORS, describe_decoding_error

APPLIED_NOTE = "The materials, the noise and the other global variables are those of another scene's result."
POSITION_NOTE = "The cube's bands were matched to the result's by position."
BANDS_REMEDY = "give a scene from the same sensor, read with the same options"
UNIT_CHECK_TOLERANCE = 3  # the factor by which two scenes' brightness may differ, besides their units


def _build_band_labels(model: FittedModel, class_spectra: xr.DataArray) -> xr.DataArray:
    """Return the fitted scene's `band_mask`, with the centres and names of its bands as coordinates.

    A result that does not store the names of all bands has those in use as a coordinate of `class_spectra`.
    """
    coordinates = {axis: ("band", centres) for axis, centres in model.band_centres.items()}
    labels = xr.DataArray(model.band_mask, coordinates, "band")
    names = model.band_names
    if not names and (used_names := get_band_names(class_spectra)):
        names = [f"unused band {index + 1}" for index in range(labels.size)]
        for index, name in zip(np.flatnonzero(model.band_mask), used_names, strict=True):
            names[index] = name
    return labels.assign_coords(band_name=("band", names)) if names else labels


class AppliedResult:
    """A result whose global draws replace the global stage of a new run."""

    def __init__(self, result: xr.DataTree) -> None:
        if isinstance(result, xr.DataTree):
            result = migrate_result(result)
        if not isinstance(result, xr.DataTree) or "fitted_model" not in result.children:
            raise InputError(
                f"`apply` is a {type(result).__name__} without the group 'fitted_model'; "
                "expected a result of unmix"
            )
        self._result = result
        self.group = result.children["fitted_model"].to_dataset()
        try:
            if "migration_error" in self.group.attrs:
                raise ValueError(self.group.attrs["migration_error"])
            self.settings = json.loads(result.attrs["settings"])
            self.fitted_model = decode_fitted_model(self.group, self.settings["model"])
            self._band_labels = _build_band_labels(
                self.fitted_model, result["classes"].to_dataset()["spectrum_mean"]
            )
        except DECODING_ERRORS as error:
            raise InputError(
                "the fitted model of the result in `apply` is damaged, or from a later version "
                f"({describe_decoding_error(error)}); upgrade bayesunmix, or unmix the first scene again"
            ) from error

    def _match_by_position(self, cube: xr.DataArray, labels: xr.DataArray) -> xr.DataArray:
        if has_centres(cube) and has_centres(labels):
            raise InputError(
                f"the cube's {cube.sizes['band']} wavelengths ({describe_axis(cube)}) do not include those "
                f"of the result's {labels.sum().item()} bands ({describe_axis(labels[labels.values])}); "
                f"{BANDS_REMEDY}"
            )
        check_positional_match(labels, cube, "result", BANDS_REMEDY)
        if cube.sizes["band"] != labels.size:
            raise InputError(
                f"the cube has {cube.sizes['band']} bands and the result's had {labels.size}; {BANDS_REMEDY}"
            )
        return append_notes(cube, POSITION_NOTE)

    def select_bands(self, cube: xr.DataArray) -> xr.DataArray:
        """Return `cube` with the result's bands in the result's order. Any other band is marked as bad."""
        labels = self._band_labels
        match = match_bands(cube, labels, labels.values)
        if match is None:
            cube = self._match_by_position(cube, labels)
            indices = np.flatnonzero(labels.values)
        else:
            indices = match.indices[labels.values]
        if MISSING_INDEX in indices:
            missing_bands = labels[labels.values][indices == MISSING_INDEX]
            names = get_band_names(missing_bands) or missing_bands["wavelength"].values.tolist()
            raise InputError(f"the cube lacks the result's bands {format_names(names)}; {BANDS_REMEDY}")
        if np.any(np.diff(indices) < 0):
            cube = append_notes(cube.isel(band=indices), "The cube's bands were reordered as the result's.")
            indices = np.arange(len(indices))
        is_selected = np.isin(np.arange(cube.sizes["band"]), indices)
        return cube.assign_coords(good_band=("band", get_good_band_mask(cube) & is_selected))

    def prepare_input(self, scene: Scene) -> UnmixingInput:
        """Return the pixels of `scene` with the result's classes. Their bands and units must agree."""
        model = self.fitted_model
        scene, pixels = scene.load_pixels(min_band_count=2)
        missing_band_count = int(model.band_mask.sum() - pixels.band_mask.values.sum())
        if missing_band_count:
            raise InputError(
                f"{missing_band_count} bands that the result uses are bad or empty in this cube; "
                "exclude them from the first scene too, or unmix this one without `apply`"
            )
        notes = get_notes(scene.cube)
        if POSITION_NOTE in notes or ASSUMED_ORDER_ATTRIBUTE in scene.cube.attrs:
            remedy = "store the cube's bands in the order of the first scene"
            check_band_order(scene.cube, pixels, model.spectrum_mean, remedy)
        spectra = pixels.spectra[pixels.sample_rows(UNIT_CHECK_SAMPLE_SIZE)].astype(float)
        scale = estimate_library_scale(spectra, list(model.spectrum_mean[:, None]), UNIT_CHECK_TOLERANCE)
        if scale != 1:
            raise InputError(f"the cube's units are {scale:g} times the result's; give the cube's scale")
        notes += describe_negative_reflectance(pixels, [model.spectrum_mean], scene.cube.attrs.get("offset"))
        return UnmixingInput(pixels, model.conditional_sampler.names, model.library, notes, scene)

    def build_fit(
        self,
        rng: np.random.Generator,
        unmixing_input: UnmixingInput,
        config: SamplerConfig,
        start_stage: StartStage,
    ) -> GlobalFit:
        """Return the stored global draws, with a pilot run on the new scene."""
        model = self.fitted_model
        sampler = model.conditional_sampler
        posterior = self._result["posterior"].to_dataset().drop_dims("monitored_pixel")
        draw_indices = np.arange(sampler.draw_count)
        posterior = posterior.isel(draw=draw_indices * posterior.sizes["draw"] // sampler.draw_count)
        # The reindexing restores a shade class, which the stored posterior omits.
        posterior = posterior.assign_coords(draw=draw_indices).reindex(endmember=unmixing_input.class_names)
        return GlobalFit(
            config=config,
            posterior=posterior.load(),
            conditional_sampler=sampler,
            pilot=sampler.run_pilot(rng, unmixing_input, config, start_stage("Sampling the fractions")),
            spectrum_mean=model.spectrum_mean,
            spectrum_sd=model.spectrum_sd,
            settings=model.settings | {"applied": True},
            notes=list(dict.fromkeys([*model.notes, APPLIED_NOTE])),
            warnings=model.warnings,
        )

    def read_convergence_table(self) -> pd.DataFrame:
        """Return the convergence diagnostics of the stored chains, by variable."""
        return pd.DataFrame.from_dict(
            json.loads(self._result.attrs["convergence"]), orient="index", dtype=float
        )
