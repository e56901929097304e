"""ArviZ's trace and rank plots, for the least converged element of each variable."""

import math
import warnings
from collections.abc import Callable

import arviz_plots as azp
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from bayesunmix.core.errors import InputError
from bayesunmix.core.types import AnyArray
from bayesunmix.diagnostics.convergence import PRIMARY_VARIABLES
from bayesunmix.report.drawing import FIGURE_WIDTH_INCHES, escape_label, hide_top_and_right_spines
from bayesunmix.report.style import OKABE_ITO, truncate_label

MAX_VARIABLE_COUNT = 4
MAX_DRAWS_PER_CHAIN = 1000  # longer chains are thinned


def _format_element_title(draws: xr.DataArray, flat_index: int) -> str:
    """Return the variable's name and, on a second line, the coordinates of its element `flat_index`."""
    name = str(draws.name).removesuffix("_monitored")
    if draws.ndim == 2:
        return name
    labels = []
    for dim, index in zip(draws.dims[2:], np.unravel_index(flat_index, draws.shape[2:]), strict=True):
        value = truncate_label(draws[dim].values[index], 14)
        labels.append(value if dim == "endmember" else f"{str(dim).split('_')[-1]} {value}")
    return f"{name}\n{', '.join(labels)}"


def _select_least_converged_element(draws: xr.DataArray) -> xr.Variable | None:
    """Return the element whose half-chain means differ most, with a `title`, or None if all are constant."""
    values = draws.values.reshape(*draws.shape[:2], -1).astype(float)
    varying_indices = np.flatnonzero(np.ptp(values, axis=(0, 1)) > 0)
    if len(varying_indices) == 0:
        return None
    half_chain_means = np.vstack([half.mean(1) for half in np.array_split(values, 2, axis=1)])
    relative_sd = half_chain_means.std(0)[varying_indices] / values.std((0, 1))[varying_indices]
    flat_index = varying_indices[np.argmax(relative_sd)]
    title = escape_label(_format_element_title(draws, flat_index))
    return xr.Variable(("chain", "draw"), values[:, :, flat_index], {"title": title})


def select_traces(result: xr.DataTree) -> xr.Dataset:
    """Return one element (chain, draw) of each non-constant variable to plot, primary variables first."""
    posterior = result["posterior"].to_dataset()
    posterior = posterior.thin(draw=math.ceil(posterior.sizes["draw"] / MAX_DRAWS_PER_CHAIN))
    traces = {}
    for name in sorted(posterior.data_vars, key=lambda name: name not in PRIMARY_VARIABLES):
        trace = _select_least_converged_element(posterior[name])
        if trace is not None:
            traces[name] = trace
        if len(traces) == MAX_VARIABLE_COUNT:
            break
    return xr.Dataset(traces, {dim: posterior[dim].values for dim in ("chain", "draw")})


def _draw_arviz_row(arviz_plot: Callable[..., object], traces: xr.Dataset, axes_row: AnyArray) -> None:
    """Draw `traces` with `arviz_plot` on existing axes, so that pyplot does not show or keep the figure."""
    axes_by_variable = {name: np.array(axes, object) for name, axes in zip(traces, axes_row, strict=True)}
    figure_dataset = xr.Dataset({"figure": np.array(axes_row[0].figure, object)})
    layout = xr.DataTree.from_dict({"/": figure_dataset, "plot": xr.Dataset(axes_by_variable)})
    colours = np.resize(OKABE_ITO, traces.sizes["chain"]).tolist()
    collection = azp.PlotCollection(
        traces, layout, aes={"color": ["chain"]}, backend="matplotlib", color=colours
    )
    tree = xr.DataTree.from_dict({"posterior": traces})
    with warnings.catch_warnings(action="ignore"):
        arviz_plot(tree, plot_collection=collection, visuals={"title": False})
    for axes in axes_row:
        hide_top_and_right_spines(axes)
        axes.tick_params(labelsize=8)
        axes.locator_params(nbins=4)
        axes.xaxis.label.set_fontsize(9)
        for text in list(axes.texts):  # the rank test's p-value, which the verdict does not use
            text.remove()


def plot_convergence(result: xr.DataTree) -> Figure:
    """Plot traces and rank ECDF differences for the least converged element of up to four variables.

    Parameters
    ----------
    result : xarray.DataTree
        Output of `unmix` or `read_result`.

    Returns
    -------
    matplotlib.figure.Figure
        One column per variable. The row of rank plots is omitted if there is only one chain.

    Raises
    ------
    InputError
        If every variable of the posterior is constant, as for a point estimate.
    """
    traces = select_traces(result)
    if not traces:
        raise InputError(
            "every variable in result['posterior'] is constant, so there are no traces to plot; "
            "expected the result of an MCMC sampler"
        )
    column_count = len(traces)
    row_count = 2 if traces.sizes["chain"] > 1 else 1
    figure = Figure(figsize=(min(FIGURE_WIDTH_INCHES, 3.6 * column_count), 2.1 * row_count))
    spacing = {
        "left": 0.06 * max(1, 3 / column_count),
        "right": 0.98,
        "top": 1 - 0.22 / row_count,
        "bottom": 0.24 / row_count,
        "wspace": 0.36,
        "hspace": 0.42,
    }
    axes_grid = figure.subplots(row_count, column_count, squeeze=False, gridspec_kw=spacing)
    _draw_arviz_row(azp.plot_trace, traces, axes_grid[0])
    for axes, trace in zip(axes_grid[0], traces.values(), strict=True):
        axes.set_title(trace.attrs["title"], fontsize=9.5, y=1)
        for line in axes.lines:
            line.set(linewidth=0.7, alpha=0.8)
    if row_count == 2:
        _draw_arviz_row(azp.plot_rank, traces, axes_grid[1])
        axes_grid[1, 0].set_ylabel("Δ-ECDF", fontsize=9)
    return figure
