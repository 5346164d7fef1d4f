"""Measure the trace store and `analyze` against their targets. `make bench` runs this.

It writes 2 GB and a sparse file of 10 GB to the temporary folder, and deletes them.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from leakbench.capture.store import writing
from leakbench.results import load_run

_SAMPLES = 24_400
_BATCH = 64
_BATCHES = 640
_FILE_BYTES = 10**10
_missed: list[str] = []


def report(what: str, figure: str, met: bool) -> None:
    _missed.extend([what] * (not met))
    print(f"  {what:58}{figure}: {'met' if met else 'MISSED'}", flush=True)


def appends(directory: Path) -> None:
    rng = np.random.default_rng(0)
    batch = {
        "power": rng.integers(0, 1024, (_BATCH, _SAMPLES), np.uint16),
        "labels": rng.integers(0, 2, _BATCH, np.uint8),
        "inputs": rng.integers(0, 256, (_BATCH, 512), np.uint8),
        "outputs": rng.integers(0, 256, (_BATCH, 512), np.uint8),
        "cycles": np.full(_BATCH, _SAMPLES // 4),
    }
    times = []
    with writing(directory / "store", {}, {}) as store:
        for number in range(_BATCHES):
            began = time.perf_counter()
            store.append(batch, {"batches": number})
            times.append((time.perf_counter() - began) / _BATCH * 1000)
    mean = statistics.mean(times)
    report(f"storing {_SAMPLES:,} samples, at most 0.7 ms a trace", f"{mean:.2f} ms", mean <= 0.7)
    early, late = statistics.median(times[:64]), statistics.median(times[-64:])
    report(
        f"the last tenth of {store.rows:,} traces, within 25% of the first",
        f"{late:.2f} ms against {early:.2f} ms",
        late <= 1.25 * early,
    )


def analysis(directory: Path, dtype: str) -> None:
    """The file is a hole but for its first traces, which leak. A hole takes as long to sum."""
    rng, rows = np.random.default_rng(0), _FILE_BYTES // (_SAMPLES * np.dtype(dtype).itemsize) + 1
    labels = rng.integers(0, 2, rows)
    np.save(directory / "labels.npy", labels)
    with (directory / "traces.npy").open("wb") as file:
        header = {"descr": dtype, "fortran_order": False, "shape": (rows, _SAMPLES)}
        np.lib.format.write_array_header_1_0(file, header)
        size = file.tell() + rows * _SAMPLES * np.dtype(dtype).itemsize
        for label in labels[:500]:
            file.write((100 * label * (np.arange(_SAMPLES) == 42)).astype(dtype).tobytes())
        file.truncate(size)
    program, began = Path(sys.executable).with_name("leakbench"), time.monotonic()
    command = [str(program), "analyze", "traces.npy", "--labels", "labels.npy", "--out", "out"]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, cwd=directory, stdout=quiet, stderr=quiet) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != 1:
        raise SystemExit(f"leakbench analyze did not find the leak: wait status {status}")
    (result,) = load_run(directory / "out").results
    report(
        f"analyze of 10 GB of {np.dtype(dtype)}, in under 1 GB",
        f"{usage.ru_maxrss * 1024 / 1e6:.0f} MB, {time.monotonic() - began:.0f} s",
        usage.ru_maxrss * 1024 < 1e9 and result.metrics["traces"] == rows,
    )


def main() -> int:
    print("Recorded traces")
    with tempfile.TemporaryDirectory() as scratch:
        appends(Path(scratch))
        for dtype in ("<i2", "<f4"):
            analysis(Path(scratch), dtype)
    return int(bool(_missed))


if __name__ == "__main__":
    sys.exit(main())
