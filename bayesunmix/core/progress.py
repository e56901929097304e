"""Progress reporting for the stages of a run."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

type ProgressCallback = Callable[[float], None]  # takes the newly completed proportion of a stage
type StartStage = Callable[[str], ProgressCallback]  # takes the description of the stage

LOG_INTERVAL_SECONDS = 30
# Rich estimates the remaining time from the last 1000 updates, so smaller increments are accumulated.
MIN_PROGRESS_INCREMENT = 0.001


class _StageProgress:
    """The progress of one stage. Several threads may update it."""

    def __init__(self, bars: Progress, description: str, writes_log: bool) -> None:
        self._bars = bars
        self._description = description
        self._writes_log = writes_log
        self._task_id = bars.add_task(description, total=1)
        self._start_time = time.monotonic()
        self._last_log_time = self._start_time
        self._completed = 0.0
        self._displayed = 0.0
        self._lock = threading.Lock()
        if writes_log:
            self._write_line(f"{description} ...")

    def add_progress(self, increment: float) -> None:
        with self._lock:
            self._completed += increment
            if self._completed - self._displayed < MIN_PROGRESS_INCREMENT:
                return
            self._displayed = self._completed
            self._bars.update(self._task_id, completed=self._completed)
            now = time.monotonic()
            if self._writes_log and now > self._last_log_time + LOG_INTERVAL_SECONDS:
                self._last_log_time = now
                remaining_seconds = (now - self._start_time) * max(1 / self._completed - 1, 0)
                remaining_time = timedelta(seconds=round(remaining_seconds))
                self._write_line(f"{self._description}: {self._completed:.0%}, {remaining_time} left")

    def _write_line(self, text: str) -> None:
        self._bars.console.print(text, highlight=False, soft_wrap=True)


@contextmanager
def report_progress(enabled: bool) -> Iterator[StartStage]:
    """Yield a function that starts a stage and returns its progress callback.

    A terminal or notebook shows one bar per stage. Any other standard error stream receives one line per
    stage, and another every `LOG_INTERVAL_SECONDS`.
    """
    console = Console(stderr=True)
    is_interactive = console.is_terminal or console.is_jupyter
    shows_bars = enabled and is_interactive
    bars = Progress(
        TextColumn("{task.description}"),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=console,
        refresh_per_second=4,
    )

    def complete_stages() -> None:
        for task_id in bars.task_ids:
            bars.update(task_id, completed=1)

    def start_stage(description: str) -> ProgressCallback:
        complete_stages()
        return _StageProgress(bars, description, writes_log=enabled and not is_interactive).add_progress

    if shows_bars:
        bars.start()
    try:
        yield start_stage
        complete_stages()
    finally:
        if shows_bars:
            bars.stop()
