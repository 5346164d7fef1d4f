"""Wraps each call on a Dask worker, to compare versions, return errors and notice cancellation."""

import hashlib
import pickle
import platform
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from leakbench.errors import ClusterError, LeakbenchError

_FOLDERS = "analysis", "campaigns", "capture", "ctcheck", "simulator", "targets"
_PACKAGES = "leakbench", "unicorn", "capstone", "numpy", "scipy"


@cache
def package_versions() -> dict[str, str]:
    """Return the package versions that the client and every worker must share.

    That of leakbench includes a hash of its code, since two commits can share a version.
    """
    code = hashlib.sha256()
    for folder in _FOLDERS:
        home = Path(str(import_module(f"leakbench.{folder}").__file__)).parent
        for file in sorted(home.rglob("*.py")):
            code.update(file.read_bytes())
    versions = {name: version(name) for name in _PACKAGES}
    return versions | {"leakbench": f"{versions['leakbench']} (code {code.hexdigest()[:8]})"}


@dataclass(frozen=True)
class Task:
    """Holds a call that unpickling performs, so that the scheduler need not have leakbench."""

    function: Callable[..., object]
    arguments: tuple[object, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return serve, (package_versions(), pickle.dumps((self.function, self.arguments)))


def serve(wanted: dict[str, str], call: bytes) -> bytes:
    """Return the pickled result of a call, or its error. Clients of any version call this."""
    try:
        for name, ours in package_versions().items():
            if ours != wanted.get(name):
                raise ClusterError(
                    f"a worker on {platform.node()} has {name} {ours}, and this machine has "
                    f"{wanted.get(name)}: install the same on both, and restart the workers"
                )
        function, arguments = pickle.loads(call)
        return pickle.dumps(function(*arguments), protocol=5)
    except LeakbenchError as error:
        return pickle.dumps(error)


def cancellation_check() -> Callable[..., None]:
    """Return a function that raises once the current task is cancelled. Any thread may call it.

    Dask cannot stop a task that has begun, so a long one calls this as it goes.
    """
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]

    def check(*progress: int) -> None:
        if task.state == "cancelled":
            raise ClusterError("the task was cancelled")

    return check
