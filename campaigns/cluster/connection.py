"""Connects to a Dask cluster as its client, hands out calls, and explains their failures."""

import pickle
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from typing import Any, TypeVar, cast

from leakbench.campaigns.cluster.tasks import Task, package_versions
from leakbench.errors import ClusterError, LeakbenchError

T = TypeVar("T")

# The seconds to wait for the scheduler, for a first worker, and for another when all have gone.
_CONNECT, _FIRST_WORKER, _NEXT_WORKER = 5, 5, 300
_POLL = 0.5
_SETTINGS = {
    "distributed.admin.low-level-log-length": 0,  # or the client keeps the last 1,000 tasks it sent
    "distributed.admin.large-graph-warning-threshold": "1GB",
}


@contextmanager
def connected(address: str | None) -> Iterator["Cluster | None"]:
    """Yield the cluster whose scheduler is at `address`, if one is given."""
    if address is None:
        yield None
        return
    try:
        import dask
        import distributed
    except ImportError:
        raise ClusterError("--scheduler needs Dask: run `pip install distributed`") from None
    if not address.rpartition(":")[2].isdecimal():
        raise ClusterError(f"--scheduler {address}: give a host and a port, as in tcp://head:8786")
    with dask.config.set(_SETTINGS):
        try:
            client = distributed.Client(address, timeout=_CONNECT, set_as_default=False)
        except Exception as error:
            raise ClusterError(f"no Dask scheduler answers at {address}: {error}") from None
        with closing(Cluster(client, address)) as cluster:
            cluster.check_workers()
            yield cluster


class Cluster:
    """Runs calls on the workers of a Dask cluster. Any thread may use it.

    Dask runs a call again if its worker dies, and gives one result for it.
    """

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address
        self._counting, self._counted, self._threads = threading.Lock(), 0.0, 0
        self.closed = False

    def close(self) -> None:
        """Disconnect, which cancels every call. Threads that wait for one get an error."""
        self.closed = True
        self._client.close()

    @property
    def threads(self) -> int:
        """Return how many calls the workers can make at once, which changes as they come and go."""
        with self._counting, self._translated_errors():
            if time.monotonic() - self._counted > _POLL:
                self._threads = sum(self._client.nthreads().values())
                self._counted = time.monotonic()
            return self._threads

    def check_workers(self) -> None:
        """Wait briefly for a first worker, and check that all have this machine's versions."""
        began = time.monotonic()
        while not self.threads:
            if time.monotonic() - began > _FIRST_WORKER:
                raise ClusterError(
                    f"the scheduler at {self._address} has no workers: start some, with "
                    f"`dask worker {self._address}`, or wait for those that are queued"
                )
            time.sleep(_POLL)
        self.everywhere(int)  # any call compares the versions

    def everywhere(self, function: Callable[..., object], *arguments: object) -> None:
        """Make a short call on every worker, however busy it is, and raise the first error."""
        with self._translated_errors():
            call = pickle.dumps(Task(function, arguments))
            for answer in self._client.run(pickle.loads, call, on_error="return").values():
                if isinstance(answer, OSError):
                    continue  # that worker has died since the scheduler last heard from it
                if isinstance(answer, Exception):
                    raise answer
                _unpickled(answer)

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Make one call on a worker, and return its result."""
        (result,) = self.each(function, [arguments])
        return result

    def each(self, function: Callable[..., T], calls: Iterable[tuple[object, ...]]) -> Iterator[T]:
        """Call `function` on the workers with each tuple of arguments, and yield results in order.

        Only about two calls for each worker thread are pending, and one result is fetched at a
        time.
        """
        pending: deque[Any] = deque()
        try:
            for arguments in calls:
                key = f"leakbench_{function.__name__.strip('_')}-{uuid.uuid4().hex}"
                with self._translated_errors():
                    task = pickle.dumps(Task(function, arguments))
                    pending.append(self._client.submit(pickle.loads, task, key=key))
                while len(pending) > 2 * self.threads:
                    yield cast(T, self._result(pending.popleft()))
            while pending:
                yield cast(T, self._result(pending.popleft()))
        finally:
            for future in pending:
                future.release()

    def _result(self, future: Any) -> object:
        """Wait for a call's result, and give up if the cluster is without workers for too long."""
        last_had_workers = time.monotonic()
        # A time-out of Dask's own would cancel a fetch under way, which other threads share.
        fetcher = ThreadPoolExecutor(1)
        fetching = fetcher.submit(future.result)
        fetcher.shutdown(wait=False)
        with self._translated_errors():
            while not wait([fetching], _POLL).done:
                if self.threads:
                    last_had_workers = time.monotonic()
                elif time.monotonic() - last_had_workers > _NEXT_WORKER:
                    raise ClusterError(
                        f"the scheduler at {self._address} has had no workers for {_NEXT_WORKER} "
                        "seconds: start some, and the same command resumes"
                    )
            return _unpickled(fetching.result())

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        """Turn Dask's errors into leakbench's, with advice on what to do."""
        from distributed import KilledWorker
        from distributed.comm import CommClosedError

        lost = ClusterError(
            f"the connection to the scheduler at {self._address} has ended: when it is back, the "
            "same command resumes"
        )
        if self.closed or self._client.status != "running":
            raise lost
        try:
            yield
        except KilledWorker as error:
            raise LeakbenchError(
                f"{error.allowed_failures + 1} workers died on the same task, the last at "
                f"{error.last_worker.address}: look in its log, and give the workers more memory"
            ) from None
        except ImportError as error:
            raise ClusterError(
                f"a worker lacks leakbench {package_versions()['leakbench']} or a part of it "
                f"({error}): install the same on every worker, and restart them"
            ) from None
        except (CancelledError, CommClosedError):
            raise lost from None
        except Exception:
            if self.closed or self._client.status != "running":
                raise lost from None
            raise


def _unpickled(answer: bytes) -> object:
    """Unpickle a worker's answer, and raise it if it is an error."""
    result = pickle.loads(answer)
    if isinstance(result, LeakbenchError):
        raise result
    return result
