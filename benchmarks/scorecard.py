"""The default model on measured and simulated fractions, compared with the best baseline in each case."""

from functools import partial

from bayesunmix.diagnostics import score
from bayesunmix.simulation.cases import build_measured_cases, build_simulated_cases, select_reference_draws
from bayesunmix.simulation.scenes import Mixtures
from bayesunmix.simulation.scoring import average_scores
from benchmarks.baselines.least_squares import sample_monte_carlo_refits
from benchmarks.baselines.regression import predict_random_forest
from benchmarks.common import Row, Rows, run_unmix, score_result

SPLIT_SEEDS = range(4)
BASELINES = {
    "refits of 1": partial(sample_monte_carlo_refits, spectra_per_class=1),
    "refits of 5": partial(sample_monte_carlo_refits, spectra_per_class=5),
    "forest on bands": partial(predict_random_forest, whiten=False),
    "forest on components": predict_random_forest,
}


def score_baseline(name: str, case: Mixtures) -> dict[str, float]:
    """Return the `score` of the baseline `name`, on the pixels of `case` that have reference fractions."""
    draws = BASELINES[name](case.spectra[: len(case.fractions)], list(case.library.values()))
    return score(select_reference_draws(draws, case), case.fractions)


def score_best_baseline(cases: list[Mixtures]) -> tuple[str, dict[str, float]]:
    """Return the name and the mean scores of the baseline with the lowest mean CRPS on `cases`."""
    scores = {name: average_scores([score_baseline(name, case) for case in cases]) for name in BASELINES}
    best_name = min(scores, key=lambda name: scores[name]["crps"])
    return best_name, scores[best_name]


def _format_scores(scores: dict[str, float]) -> str:
    return "{coverage:.2f} ({worst:.2f}) / {rmse:.3f} / {crps:.3f}".format(**scores)


def _build_row(name: str, cases: list[Mixtures]) -> Row:
    results = [run_unmix(case.spectra, case.library) for case in cases]
    scores = average_scores(list(map(score_result, results, cases, strict=True)))
    baseline_name, baseline_scores = score_best_baseline(cases)
    return {
        "case": name,
        "bayesunmix": _format_scores(scores),
        "best baseline": f"{_format_scores(baseline_scores)}, {baseline_name}",
        "CRPS ratio": scores["crps"] / baseline_scores["crps"],
        "`ok`": f"{sum(result.attrs['verdict'] == 'ok' for result in results)} of {len(results)}",
    }


def benchmark_measured_cases() -> Rows:
    """Score real pixels against independently measured fractions."""
    for name, case in build_measured_cases().items():
        yield _build_row(name, [case])


def benchmark_simulated_cases() -> Rows:
    """Score held-out mixtures of real spectra, averaged over `SPLIT_SEEDS`."""
    splits = [build_simulated_cases(seed) for seed in SPLIT_SEEDS]
    for name in splits[0]:
        yield _build_row(name, [split[name] for split in splits])


BENCHMARKS = {
    "scorecard_measured": benchmark_measured_cases,
    "scorecard_simulated": benchmark_simulated_cases,
}
