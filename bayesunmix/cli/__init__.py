"""The command line. Commands import their dependencies when they run, so that `--help` starts quickly."""

import argparse
import atexit
import gc
import logging
import pkgutil
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from typing import NoReturn

from bayesunmix.cli import commands
from bayesunmix.cli.messages import print_error
from bayesunmix.core.errors import InputError

GC_THRESHOLD = 500_000  # allocations; at the default threshold, collections add 0.5 s to the imports
INPUT_ERROR_STATUS = 2
INTERRUPT_STATUS = 130


class _ArgumentParser(argparse.ArgumentParser):
    """Raises `InputError` in place of printing the usage and exiting."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see '{self.prog} --help'")


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, because progress bars redirect it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(f"  {record.getMessage()}", file=sys.stderr)


def _build_parser() -> _ArgumentParser:
    parser = _ArgumentParser(prog="bayesunmix", description="Spectral unmixing with error bars that hold.")
    parser.add_argument("--version", action="version", version=version("bayesunmix"))
    subparsers = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in pkgutil.iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}").register_command(subparsers)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, by default `sys.argv[1:]`, and return its exit status."""
    # SIGTERM raises KeyboardInterrupt, so that temporary files are removed as on Ctrl-C.
    previous_sigterm_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    compilation_logger = logging.getLogger("bayesunmix.inference.kernels")
    log_handler = _StderrHandler()
    previous_gc_thresholds = gc.get_threshold()
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)  # skips the collections at exit, which take a second
    try:
        parsed_arguments = _build_parser().parse_args(arguments)
        if getattr(parsed_arguments, "progressbar", True):
            compilation_logger.setLevel(logging.INFO)
            compilation_logger.addHandler(log_handler)
        parsed_arguments.run_command(parsed_arguments)
    except InputError as error:
        print_error(str(error))
        return INPUT_ERROR_STATUS
    except KeyboardInterrupt as interrupt:
        print_error(f"interrupted; {str(interrupt) or 'nothing was written'}")
        return INTERRUPT_STATUS
    finally:
        gc.set_threshold(*previous_gc_thresholds)
        compilation_logger.removeHandler(log_handler)
        signal.signal(signal.SIGTERM, previous_sigterm_handler)
    return 0
