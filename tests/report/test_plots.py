"""The Matplotlib figures of a result."""

import io

import numpy as np
import pytest

import bayesunmix as bu
from bayesunmix import report


def render_svg(figure):
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg")
    return buffer.getvalue().decode()


@pytest.mark.parametrize("result_name", ["result", "table_result"])
@pytest.mark.parametrize(
    ("plot", "label"),
    [
        (report.plot_overview, "Total variance"),
        (report.plot_variances, "Trace ratio"),
        (report.plot_misfit, "Standardized residual"),
        (report.plot_residuals, "median absolute, simulated"),
        (report.plot_predictive, "Percentile of the pixels"),
        (report.plot_separation, "SDs of a pixel"),
        (report.plot_convergence, "Fractional ranks"),
    ],
)
def test_figure_renders_with_its_label(request, result_name, plot, label):
    assert label in render_svg(plot(request.getfixturevalue(result_name)))


def test_fractions_spectra_and_pixel_of_image_render(result):
    assert "90% interval" in render_svg(report.plot_fractions(result, "grass"))
    assert "Band" in render_svg(report.plot_spectra(result))
    assert "90% HDR" in render_svg(report.plot_pixel(result, (7, 25)))


def test_fractions_spectra_and_pixel_of_table_render(table_result, markup_names):
    assert "90% interval" in render_svg(report.plot_fractions(table_result, markup_names[1]))
    assert "Wavenumber" in render_svg(report.plot_spectra(table_result))
    assert "the rest" in render_svg(report.plot_pixel(table_result, "<b>mix 3"))


def test_two_parts_render_as_density_curve():
    draws = np.random.default_rng(0).dirichlet([2, 5], 99)
    assert "Fraction of a" in render_svg(report.plot_ternary(draws, ["a", "b"]))


def test_two_selected_materials_are_plotted_against_remainder(result):
    assert "the rest" in render_svg(report.plot_pixel(result, (0, 0), ["roof", "soil"]))


def test_unknown_pixel_or_material_raises_input_error(result):
    with pytest.raises(bu.InputError, match=r"no pixel \(30, 0\)"):
        report.plot_pixel(result, (30, 0))
    with pytest.raises(bu.InputError, match="no material 'sand'"):
        report.plot_fractions(result, "sand")


def test_residual_plot_requires_model_checks(minimal_result):
    with pytest.raises(bu.InputError, match="without model checks"):
        report.plot_residuals(minimal_result)
