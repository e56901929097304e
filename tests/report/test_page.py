"""The HTML report: its behaviour in a browser, and its size."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import bayesunmix as bu
from bayesunmix.diagnostics import hdr
from bayesunmix.result.preview import MAX_PREVIEW_BYTES
from bayesunmix.simulation.scenes import mix_held_out_spectra
from bayesunmix.simulation.spectra import compute_class_means, simulate_smooth_classes
from tests.support.options import SEEDED_OPTIONS, SHORT_RUN_OPTIONS

OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--no-pings"]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if path is None:
        pytest.skip("no chromium, chromium-browser or google-chrome executable is on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=OFFLINE_FLAGS)


@pytest.fixture
def open_report(browser, tmp_path):
    """Yield a function that opens a result's report. The page must log nothing and request no other URL."""
    page = browser.new_page(viewport={"width": 1366, "height": 768}, offline=True)
    path = tmp_path / "report.html"
    errors = []

    def record_dialog(dialog):
        errors.append(dialog.message)
        dialog.dismiss()

    def record_external_request(request):
        if not request.url.startswith((path.as_uri(), "data:")):
            errors.append(request.url)

    def open_page(result):
        bu.report(result, path)
        page.goto(path.as_uri())
        return page

    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on("dialog", record_dialog)
    page.on("request", record_external_request)
    yield open_page
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert "NaN" not in page.inner_text("body")
    page.close()
    assert errors == []


def click_element(page, selector, relative_x, relative_y):
    element = page.locator(selector).first
    bounds = element.bounding_box()
    element.click(position={"x": relative_x * bounds["width"], "y": relative_y * bounds["height"]})


def test_page_shows_verdict_and_caveats(open_report, result):
    page = open_report(result)
    assert page.inner_text("#verdict").startswith("Verdict: ok")
    for phrase in "proportions of area, not of mass", "not a sign of nonlinear mixing":
        assert phrase in page.inner_text("main")


def test_click_on_map_selects_pixel(open_report, result, mixtures):
    page = open_report(result)
    initial_text = page.inner_text("#pixel-panel")
    initial_region = page.locator("#pixel-region").screenshot()
    click_element(page, "#material-1 canvas", 25.5 / 40, 7.5 / 30)
    assert page.inner_text("#pixel-title") == "Row 7, column 25"
    assert page.inner_text("#pixel-panel") != initial_text
    assert page.locator("#pixel-region").screenshot() != initial_region
    assert f"{result['maps']['abundance_mean'][7, 25, 0]:.3f}" in page.inner_text("#pixel-fractions")
    draws = page.evaluate("decodeDraws(selectedPixelIndex)")
    np.testing.assert_allclose(draws, result["draws"]["abundances"][:, 7, 25], atol=0.005)
    spectrum = page.evaluate("decodeSpectra(selectedPixelIndex).observed")
    np.testing.assert_allclose(spectrum, mixtures.spectra[7 * 40 + 25], atol=1e-3)
    page.click("#next-worst")
    row, column = np.unravel_index(result["maps"]["outlier_score"].values.argmax(), (30, 40))
    assert page.inner_text("#pixel-title") == f"Row {row}, column {column}"


def test_javascript_maps_and_hdr_areas_match_python(open_report, result):
    page = open_report(result)
    levels = page.evaluate("Array.from(payload.layers['material-2'][0].values)")
    expected_map = result["maps"]["abundance_mean"][..., 2]
    np.testing.assert_allclose(np.reshape(levels, (30, 40)) / 254, expected_map, atol=0.002)
    draws = result["draws"]["abundances"].values.reshape(200, -1, 3).astype(float)
    mixed_indices = np.flatnonzero(np.mean(draws > 0, axis=0).min(1) > 0.5)
    assert len(mixed_indices) >= 10
    for index in mixed_indices[:10]:
        area = page.evaluate("draws => estimateDensity(draws).computeArea(0.9)", draws[:, index].tolist())
        assert area == pytest.approx(hdr(draws[:, index]).area, rel=0.05)  # the two grids are not aligned


def test_table_report_escapes_names_and_selects_rows(open_report, table_result, markup_names):
    page = open_report(table_result)
    for name in markup_names:
        assert name in page.inner_text("main")
        assert name in page.inner_text("#pixel-fractions")
    assert "Wavenumber (cm⁻¹)" in page.text_content("#spectra")
    click_element(page, "#composite svg", 0.97, 0.3)
    assert page.inner_text("#pixel-title") == "Sample <b>mix 11"
    initial_region = page.locator("#pixel-region").screenshot()
    page.locator("#pixel-vertices select").nth(2).select_option("0")
    assert "these three alone" in page.inner_text("#pixel-legend")
    assert page.locator("#pixel-region").screenshot() != initial_region


def test_result_without_optional_groups_renders(open_report, minimal_result):
    page = open_report(minimal_result)
    click_element(page, "#composite canvas", 0.5, 0.5)
    assert page.locator("#pixel-region canvas").count() == 1


@pytest.mark.parametrize(
    ("class_count", "shape", "options"),
    [
        (2, (1, 30), {"chains": 1}),
        (3, (6, 5), {"keep_draws": 0}),
        (4, (6, 5), {"model": "nmf"}),
        (3, (1,), {}),
    ],
)
def test_edge_case_results_render(open_report, class_count, shape, options):
    scene = mix_held_out_spectra(simulate_smooth_classes(class_count, 6), 0, 30)
    scene.spectra[3] = np.nan
    cube = scene.spectra[: np.prod(shape)].reshape(*shape, -1)
    page = open_report(bu.unmix(cube, compute_class_means(scene.library), **SHORT_RUN_OPTIONS | options))
    click_element(page, "#composite canvas, #composite svg", 0.7, 0.1)
    assert page.locator("#pixel-region canvas, #pixel-region svg").count() == 1


def test_large_scene_embeds_preview_grid_and_worst_pixel(open_report, monkeypatch, mixtures):
    monkeypatch.setattr("bayesunmix.result.preview.MAX_PREVIEW_BYTES", 80_000)
    cube = mixtures.spectra.reshape(30, 40, -1).copy()
    cube[7, 8] += 0.1 * np.sin(np.arange(40))
    result = bu.unmix(cube, mixtures.library, **SHORT_RUN_OPTIONS)
    stored_spectra = result["inspected"]["spectra"]
    assert 140 <= len(stored_spectra) <= 160
    expected = cube.reshape(1200, -1)[stored_spectra["inspected_pixel"]]
    np.testing.assert_allclose(stored_spectra, expected, rtol=1e-6)
    page = open_report(result)
    click_element(page, "#residual-maps canvas", 8.5 / 40, 7.5 / 30)
    assert page.inner_text("#pixel-title") == "Row 7, column 8"
    assert "Outlier" in page.inner_text("#pixel-statistics")


def test_filled_gaps_have_fractions_but_no_residual(open_report, mixtures):
    cube = mixtures.spectra[:60].reshape(6, 10, -1).copy()
    cube[0] = np.nan
    result = bu.unmix(cube, mixtures.library, model="gp", **SHORT_RUN_OPTIONS)
    maps = result["maps"]
    assert np.isfinite(maps["nonlinear"]).all()
    assert maps["outlier"][0].isnull().all()
    assert (maps["outlier"][1:] == 0).all()
    page = open_report(result)
    click_element(page, "#composite canvas", 0.35, 0.05)
    assert "filled from its neighbours" in page.inner_text("#pixel-statistics")
    assert "predicted" in page.inner_text("#pixel-spectrum")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "class_count", "band_count"), [((300, 300), 3, 20), ((130, 130), 8, 1300), ((30_000,), 8, 1300)]
)
def test_page_size_is_below_25_mb(tmp_path, shape, class_count, band_count):
    scene = mix_held_out_spectra(simulate_smooth_classes(class_count, band_count), 0, np.prod(shape))
    cube = scene.spectra.reshape(*shape, -1)
    result = bu.unmix(cube, scene.library, draws=100, keep_draws=200, **SEEDED_OPTIONS)
    assert MAX_PREVIEW_BYTES / 4 < bu.report(result, tmp_path / "report.html").stat().st_size < 25e6
