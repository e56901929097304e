"""Run many tasks on local threads or a Dask cluster, with only a few of them in memory at a time."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from bayesunmix.core.errors import InputError
from bayesunmix.core.progress import ProgressCallback
from bayesunmix.core.validation import validate_integer
from bayesunmix.inference.parallel import count_available_cores

if TYPE_CHECKING:
    from distributed import Client, Future

type Task[Result] = Callable[[int, ProgressCallback], Result]  # called with (thread_count, on_progress)

logger = logging.getLogger(__name__)

CONNECT_TIMEOUT_SECONDS = 10
WORKER_TIMEOUT_SECONDS = 60
POLL_SECONDS = 2
TASK_RETRY_COUNT = 2  # for transient errors, such as a read from a network file system
PREFETCH_PER_THREAD = 2  # tasks submitted per thread of a cluster
# A task carries its own data, so that a lost worker loses nothing. Dask warns about such large tasks.
DASK_CONFIG = {"distributed.admin.large-graph-warning-threshold": "1TB"}


@cache
def _limit_blas_threads() -> None:
    """Limit BLAS to one thread, for reproducible rounding. Tasks overlap, so none may restore the limit."""
    threadpool_limits(1, user_api="blas")


def _run_on_worker[Result](task: Task[Result]) -> Result:
    _limit_blas_threads()
    return task(1, lambda proportion: None)


@dataclass(frozen=True)
class Scheduler:
    """Runs tasks on `cores` local threads, or on the cluster of `client`."""

    cores: int
    client: Client | None = None

    @property
    def thread_count(self) -> int:
        """The number of tasks that can run concurrently."""
        return max(sum(self.client.nthreads().values()), 1) if self.client else self.cores

    def run_tasks[Item, Result](
        self,
        items: Sequence[Item],
        build_task: Callable[[Item], Task[Result]],
        on_result: Callable[[Item, Result], None],
        on_progress: ProgressCallback,
    ) -> None:
        """Build each item's task just before it runs, and pass its result to `on_result`, in any order.

        `build_task` and `on_result` run in this process, possibly on several threads at once.
        """

        def report_task_progress(proportion: float) -> None:
            on_progress(proportion / len(items))

        if self.client:
            self._run_on_cluster(self.client, items, build_task, on_result, report_task_progress)
        else:
            self._run_on_threads(items, build_task, on_result, report_task_progress)

    def _run_on_threads[Item, Result](
        self,
        items: Sequence[Item],
        build_task: Callable[[Item], Task[Result]],
        on_result: Callable[[Item, Result], None],
        on_progress: ProgressCallback,
    ) -> None:
        threads_per_task = max(self.cores // max(len(items), 1), 1)
        cancelled = threading.Event()

        def report_progress(proportion: float) -> None:
            if cancelled.is_set():  # ends a running task after another has failed, or on Ctrl-C
                raise CancelledError
            on_progress(proportion)

        def run_task(item: Item) -> None:
            if cancelled.is_set():
                return
            try:
                on_result(item, build_task(item)(threads_per_task, report_progress))
            except CancelledError:
                pass  # the caller gets the error that caused the cancellation
            except BaseException:
                cancelled.set()
                raise

        executor = ThreadPoolExecutor(self.cores, "bayesunmix-tile")
        try:
            for future in as_completed([executor.submit(run_task, item) for item in items]):
                future.result()
        finally:
            cancelled.set()
            executor.shutdown(cancel_futures=True)

    def _run_on_cluster[Item, Result](
        self,
        client: Client,
        items: Sequence[Item],
        build_task: Callable[[Item], Task[Result]],
        on_result: Callable[[Item, Result], None],
        on_progress: ProgressCallback,
    ) -> None:
        import dask
        import distributed

        pending_items = iter(items)
        running_items: dict[Future, Item] = {}
        try:
            while True:
                # `thread_count` is read on every iteration, because the cluster may be resized.
                free_count = max(PREFETCH_PER_THREAD * self.thread_count - len(running_items), 0)
                for item in islice(pending_items, free_count):
                    task = partial(_run_on_worker, build_task(item))
                    with dask.config.set(DASK_CONFIG):
                        running_items[client.submit(task, pure=False, retries=TASK_RETRY_COUNT)] = item
                if not running_items:
                    return
                for future in _wait_for_any_task(client, list(running_items)):
                    on_result(running_items.pop(future), future.result())
                    on_progress(1)
        except distributed.KilledWorker as error:
            raise InputError(
                f"{error.allowed_failures + 1} workers of the cluster terminated while running one tile; "
                "give each worker thread 1 GB of memory, and run again"
            ) from None
        finally:
            with suppress(OSError, RuntimeError):  # the scheduler may be gone
                if client.status == "running":
                    client.cancel(list(running_items))


def _wait_for_any_task(client: Client, futures: list[Future]) -> set[Future]:
    """Return the `futures` that are done, once one is. Raises `InputError` if the cluster has no worker."""
    import distributed

    idle_seconds = 0.0
    while True:
        with suppress(TimeoutError):
            return set(distributed.wait(futures, POLL_SECONDS, "FIRST_COMPLETED").done)
        idle_seconds = 0 if client.nthreads() else idle_seconds + POLL_SECONDS
        if idle_seconds == POLL_SECONDS:
            logger.warning(
                "The Dask cluster has no worker; waiting up to %d s for one", WORKER_TIMEOUT_SECONDS
            )
        if idle_seconds >= WORKER_TIMEOUT_SECONDS:
            raise InputError(
                f"the Dask cluster has had no worker for {WORKER_TIMEOUT_SECONDS} s; "
                "start one with `dask worker`, and run again"
            )


@contextmanager
def _wrap_connection_errors(client: Client) -> Iterator[None]:
    """Convert the errors of a lost scheduler to an `InputError`."""
    from distributed.comm import CommClosedError

    address = client.scheduler.address if client.scheduler else "its address"
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if client.status == "running" and not isinstance(error, CommClosedError | CancelledError):
            raise
        raise InputError(
            f"the connection to the Dask scheduler at {address} was lost ({type(error).__name__}); "
            "restart the cluster, and run again"
        ) from error


@contextmanager
def open_scheduler(cores: int | None, client: Client | str | None) -> Iterator[Scheduler]:
    """Yield a scheduler on local threads, unless `client` is a Dask client or a Dask scheduler's address."""
    cores = validate_integer("cores", count_available_cores() if cores is None else cores, 1)
    if client is None:
        yield Scheduler(cores)
        return
    import distributed

    if isinstance(client, distributed.Client):
        with _wrap_connection_errors(client):
            yield Scheduler(cores, client)
        return
    if not isinstance(client, str):
        raise InputError(
            f"client is {client!r}; expected a dask.distributed.Client, or a scheduler's address"
        )
    try:
        connected_client = distributed.Client(client, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot connect to a Dask scheduler at {client} ({error}); check the address"
        ) from None
    with connected_client, _wrap_connection_errors(connected_client):
        yield Scheduler(cores, connected_client)
