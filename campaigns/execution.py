"""Runs jobs on threads, so that one that fails does not end the others."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from leakbench.campaigns.cluster.connection import Cluster
from leakbench.errors import LeakbenchError, in_one_line, raise_if_disk_full

# Is told, from any thread, the name of a step, how much of it is done, and how much there is.
Progress = Callable[[str, int, int], None]


@contextmanager
def thread_pool(workers: int, cluster: Cluster | None = None) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool that, when interrupted, drops the work that has not begun."""
    pool = ThreadPoolExecutor(workers)
    try:
        yield pool
    except BaseException:
        if cluster:
            cluster.close()  # or the threads would wait for it to finish
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def as_failure(error: Exception) -> LeakbenchError:
    """Return the error of one job, even for a bug in leakbench. A full disk ends the run."""
    raise_if_disk_full(error)
    if isinstance(error, LeakbenchError):
        return error
    return LeakbenchError(str(error) if isinstance(error, OSError) else in_one_line(error))
