"""Every feature compared with its baselines, on simulated inputs that no default was tuned on."""

from benchmarks.overview import commands, models, tools

BENCHMARKS = {
    "overview_library": models.benchmark_library_unmixing,
    "overview_variants": models.benchmark_model_variants,
    "overview_blind": models.benchmark_blind_unmixing,
    "overview_samplers": models.benchmark_samplers,
    "overview_interpolation": tools.benchmark_interpolation,
    "overview_superpixels": tools.benchmark_superpixels,
    "overview_results": tools.benchmark_files_and_summaries,
    "overview_commands": commands.benchmark_commands,
}
