"""Error output of the command line."""

import sys


def print_error(message: str) -> None:
    """Print `message` to standard error, on one line."""
    print("bayesunmix:", *message.split(), file=sys.stderr, flush=True)
