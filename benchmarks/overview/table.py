"""The rows of the overview, which compare `bayesunmix` with its baselines on one input."""

from collections.abc import Mapping
from dataclasses import dataclass

from benchmarks.common import Row, Rows, format_number
from benchmarks.timing import ResourceCost


@dataclass(frozen=True)
class MethodMeasurement:
    """The cost and the accuracy of one method on one input."""

    cost: ResourceCost
    error: float | None = None
    coverage: float | None = None
    timed_proportion: float = 1  # of the input's pixels

    @property
    def total_cpu_seconds(self) -> float:
        """The CPU time, extrapolated linearly to all pixels."""
        return self.cost.cpu_seconds / self.timed_proportion


def _format_measurement(method: str, measurement: MethodMeasurement, cpu_ratio: float | None) -> Row:
    return {
        "method": method,
        "CPU s": format_number(measurement.total_cpu_seconds),
        "wall s": format_number(measurement.cost.wall_seconds / measurement.timed_proportion),
        "CPU ratio": format_number(cpu_ratio),
        "peak MB": round(measurement.cost.peak_megabytes),
        "error": format_number(measurement.error),
        "coverage": format_number(measurement.coverage),
    }


def build_comparison_rows(
    feature: str, input_label: str, measurement: MethodMeasurement, baselines: Mapping[str, MethodMeasurement]
) -> Rows:
    """Yield the row of `bayesunmix`, then each baseline's, with its CPU time relative to the first row."""
    yield {"feature": feature, "input": input_label} | _format_measurement(
        "**bayesunmix**", measurement, None
    )
    for name, baseline in baselines.items():
        note = f"timed on {baseline.timed_proportion:.2%}" if baseline.timed_proportion < 1 else ""
        cpu_ratio = baseline.total_cpu_seconds / measurement.total_cpu_seconds
        yield {"feature": "", "input": note} | _format_measurement(name, baseline, cpu_ratio)


def format_input_size(class_count: int, band_count: int, pixel_count: int) -> str:
    """Return the label of an input of this size."""
    return f"K = {class_count}, {band_count:,} bands, {pixel_count:,} px"
