"""Flags that mirror the keywords of a Python function: `keep_draws` is `--keep-draws`."""

import argparse
from collections.abc import Iterable, Mapping
from typing import Any

type FlagSpecs = Mapping[str, Mapping[str, Any]]  # the `add_argument` keywords of each flag, by keyword
type Subparsers = argparse._SubParsersAction[Any]


def add_flags(parser: argparse.ArgumentParser, title: str, specs: FlagSpecs) -> argparse._ArgumentGroup:
    """Add a group of flags to `parser`, and return the group."""
    group = parser.add_argument_group(title)
    for keyword, spec in specs.items():
        group.add_argument(f"--{keyword.replace('_', '-')}", **spec)
    return group


def collect_keywords(arguments: argparse.Namespace, keywords: Iterable[str]) -> dict[str, Any]:
    """Return the values of `keywords` in `arguments`, except those that are None."""
    values = {keyword: getattr(arguments, keyword) for keyword in keywords}
    return {keyword: value for keyword, value in values.items() if value is not None}
