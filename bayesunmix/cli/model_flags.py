"""The flags that select a model and its sampler. They become keywords of `unmix`."""

import argparse
from dataclasses import fields
from typing import Any

from bayesunmix.cli.flags import FlagSpecs, add_flags, collect_keywords
from bayesunmix.inference.registry import MODELS

MODEL_FLAGS: FlagSpecs = {
    "model": {"default": "fca", "help": f"one of {', '.join(MODELS)} (default: fca)"},
    "no_adapt": {
        "dest": "adapt",
        "action": "store_false",
        "help": "keep the library's spectra fixed, and use all bands",
    },
    "shade": {
        "nargs": "?",
        "const": True,
        "metavar": "CLASS",
        "help": "remove this class from the fractions; without CLASS, map the loss of brightness as shade",
    },
}
INTEGER_FLAG_HELP = {
    "draws": "draws per chain (default: depends on the model and the size of the cube)",
    "tune": "warm-up iterations per chain",
    "chains": "number of chains (default: 2)",
    "cores": "number of threads (default: all cores)",
    "keep_draws": "joint draws of the fractions to store (default: 200, down to 40 for a large scene)",
    "tile_size": "approximate number of pixels per task; the result does not depend on it",
}
SEED_FLAG = {
    "dest": "random_seed",
    "type": int,
    "metavar": "N",
    "help": "makes the run reproducible (default: random, and recorded)",
}
QUIET_FLAG = {"dest": "progressbar", "action": "store_false", "help": "show no progress"}
SAMPLING_FLAGS: FlagSpecs = {
    "sampler": {"default": "gibbs", "help": "gibbs (default), or another sampler of the model"},
    "seed": SEED_FLAG,
    **{name: {"type": int, "metavar": "N", "help": text} for name, text in INTEGER_FLAG_HELP.items()},
    "scheduler": {"dest": "client", "metavar": "ADDRESS", "help": "run the tiles on this Dask cluster"},
    "quiet": QUIET_FLAG,
}


def _build_option_flags() -> FlagSpecs:
    """Return a flag for each field of the models' options. Its help names the models that accept it."""
    specs = {}
    models_by_option: dict[str, list[str]] = {}
    for model, entry in MODELS.items():
        for option in fields(entry.options_class):
            if option.metadata:
                models = models_by_option.setdefault(option.name, [])
                models.append(model)
                specs[option.name] = {
                    **option.metadata,
                    "help": f"{', '.join(models)}: {option.metadata['help']}",
                }
    return specs


# These have no default, so that only the options that were given reach a model, which rejects another's.
OPTION_FLAGS = _build_option_flags()


def add_model_flags(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, "the model", {**MODEL_FLAGS, **OPTION_FLAGS})
    add_flags(parser, "sampling", SAMPLING_FLAGS)


def collect_model_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords of `unmix` that the flags of `add_model_flags` set."""
    specs = {**MODEL_FLAGS, **OPTION_FLAGS, **SAMPLING_FLAGS}
    return collect_keywords(arguments, (spec.get("dest", name) for name, spec in specs.items()))
