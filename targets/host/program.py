"""Runs a host build through its harness (targets/src/harness/lb_host.h), and explains failures."""

import os
import signal
import subprocess
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from leakbench.errors import KernelError
from leakbench.targets.faults import failure_of, outside_buffer, without_prepares_randombytes
from leakbench.targets.host.liveness import bytes_read, never_read
from leakbench.targets.inputs import RETURN, Frames, Inputs, as_bytes
from leakbench.targets.manifests.manifest import CLASS
from leakbench.targets.platforms.host import call_seconds
from leakbench.targets.toolchain.build import Build
from leakbench.targets.toolchain.harness import PREPARED

# The lines that the harness reports: for each first word, the remaining words of each such line.
Events = dict[str, list[list[str]]]
Parameter = float | Path | NDArray[np.void]

_PROBE_CALLS = 16
_PREPARED_BYTES = 16 << 20  # of the prepared frames that are kept
_SIGNALS = {
    signal.SIGPROF: "did not return within {seconds} seconds",
    signal.SIGALRM: "did not return within {real_seconds} seconds",
    signal.SIGABRT: "aborted",
    signal.SIGFPE: "crashed on a division by zero or an overflowing division",
    signal.SIGILL: "crashed on a trap or an illegal instruction",
    signal.SIGTRAP: "crashed on a trap",
}


def text_of(word: str) -> bytes:
    """Decode text that the harness has reported in hex, so that it is one word of an event."""
    return bytes.fromhex(word[1:])


@dataclass(frozen=True)
class HostProgram:
    build: Build
    inputs: Inputs
    # What `prepare` has made of the frames that it was last given, by their bytes.
    _prepared: dict[bytes, bytes] = field(default_factory=dict, init=False)

    def prepared(self, frames: Frames) -> Frames:
        """Return the frames as `prepare` leaves them, which runs once for all that are equal.

        This is for a manifest with prepare_on = "host". The harness then knows such frames by a bit
        of their class, and does not prepare them again.
        """
        rows, known = [row.tobytes() for row in as_bytes(frames)], self._prepared.copy()
        done = frames[CLASS][:, 0] & PREPARED
        known |= {row: row for row, is_done in zip(rows, done, strict=True) if is_done}
        if fresh := [*dict.fromkeys(row for row in rows if row not in known)]:
            made = self._prepare(fresh)
            if not self._prepared and self._prepare(fresh[:1]) != made[:1]:
                raise self._not_portable("gives other bytes each time, as pointers are")
            known |= zip(fresh, made, strict=True)
            room = max(_PREPARED_BYTES // frames.dtype.itemsize - len(self._prepared), 0)
            self._prepared.update(zip(fresh[:room], made, strict=False))
        return np.frombuffer(bytearray().join(map(known.__getitem__, rows)), frames.dtype)

    def _prepare(self, rows: list[bytes]) -> list[bytes]:
        events, after = self.launch("prepare", np.frombuffer(b"".join(rows), self.inputs.dtype))
        if events["kept"]:
            raise self._not_portable("changes static data")
        return [row.tobytes() for row in as_bytes(after)]

    def _not_portable(self, what: str) -> KernelError:
        return KernelError(
            f'{self.build.manifest.prepare} {what}, and with prepare_on = "host" only the bytes of '
            "the arguments reach the call: remove that key"
        )

    def attempt(
        self,
        mode: str,
        frames: Frames,
        more: Sequence[Parameter] = (),
        under: Sequence[str] = (),
        seconds: float = 0,
    ) -> tuple[Events, Frames, KernelError | None]:
        """Run the harness in `mode`, under a command such as valgrind if `under` gives one.

        Return its events, the frames after the calls, and the error if it failed. An array among
        the arguments `more` is passed as a file, and updated in place. The harness stops a call
        that hangs. Should that fail, it is killed when every call has had its time, and `seconds`
        more.
        """
        if self.build.manifest.prepare_on == "host" and mode != "prepare":
            frames = self.prepared(frames)
        with tempfile.TemporaryDirectory(prefix="leakbench-") as scratch:
            plan, data, report, stderr_file = (
                Path(scratch, n) for n in ("plan", "data", "report", "said")
            )
            plan.write_bytes(self.inputs.plan.data)
            data.write_bytes(as_bytes(frames).tobytes())
            report.touch()
            arrays = {i: each for i, each in enumerate(more) if isinstance(each, np.ndarray)}
            for i, array in arrays.items():
                Path(scratch, str(i)).write_bytes(array.tobytes())
            words = (i if i in arrays else each for i, each in enumerate(more))
            command = [*under, self.build.path, mode, plan, data, report, *words]
            with stderr_file.open("wb+") as errors:
                quiet = subprocess.DEVNULL
                # Rust's own backtrace would push a panic's message out of what is kept.
                environment = {**os.environ, "RUST_BACKTRACE": "0"}
                process = subprocess.Popen(
                    list(map(str, command)),
                    cwd=scratch,
                    env=environment,
                    stdin=quiet,
                    stdout=quiet,
                    stderr=errors,
                )
                status = _wait(
                    process, seconds + 5 * call_seconds(self.build.manifest) * (len(frames) + 2)
                )
                errors.seek(max(errors.tell() - 1000, 0))
                printed = errors.read().decode(errors="replace").strip()
            events: Events = defaultdict(list)
            for name, *rest in map(str.split, report.read_text().split("\n")[:-1]):
                events[name].append(rest)
            for i, array in arrays.items():
                array[:] = np.fromfile(Path(scratch, str(i)), array.dtype)
            failure = None if events["done"] else self._failure(mode, events, status, printed)
            return events, np.fromfile(data, self.inputs.dtype), failure

    def launch(
        self, mode: str, frames: Frames, more: Sequence[Parameter] = (), seconds: float = 0
    ) -> tuple[Events, Frames]:
        """Run the harness as `attempt` does, and return its events and frames, or raise."""
        events, after, failure = self.attempt(mode, frames, more, seconds=seconds)
        if failure:
            raise failure
        return events, after

    def call(self, frames: Frames) -> Frames:
        """Return the frames as calls leave them. Each call starts from fresh static data."""
        after = self.launch("run", frames)[1]
        self.inputs.check_returns(after)
        return after

    def unread_secrets(self, frames: Frames | None = None) -> list[str]:
        """Return the secrets of which the function reads no secret byte, in calls like `frames`."""
        events, _ = self.launch(
            "touch", self.inputs.sample(_PROBE_CALLS) if frames is None else frames
        )
        # These hold the slots that were never touched, touched only in their public bytes, or whose
        # secret bytes were first touched by a write. A "near" access may be wide enough to read.
        untouched, beside, written = (
            {int(k) for (k,) in events[name]} for name in ("untouched", "beside", "written")
        )
        for k, address, gap in {tuple(map(int, event)) for event in events["near"]}:
            if bytes_read(self.build, address) > gap:
                beside.discard(k)
                written.discard(k)
        slots = self.build.manifest.slots
        outputs = [RETURN, *(slot.name for slot in slots if slot.role == "output" or slot.inout)]
        unread = [
            secret.name
            for k, secret in enumerate(slots, start=1)
            if secret.role == "secret"
            if k in untouched
            or (k in beside and not self._affects(secret.name, {*outputs} - {secret.name}))
            or (k in written and not self._affects(secret.name, self.inputs.dtype.names or ()))
            or (not secret.count and never_read(self.build, secret))
        ]
        return without_prepares_randombytes(unread, self.inputs, self.call)

    def _affects(self, secret: str, fields: Iterable[str]) -> bool:
        """Return whether a change of the secret changes what calls leave in these fields.

        That shows a read which the harness cannot see: by an instruction that also writes, or by a
        wide load in the C library that begins in the public bytes.
        """
        fixed, fresh = map(self.call, self.inputs.differing_in(secret, _PROBE_CALLS))
        return any(fixed[name].tobytes() != fresh[name].tobytes() for name in fields)

    def _failure(self, mode: str, events: Events, status: int, words: str) -> KernelError:
        manifest, places = self.build.manifest, self.build.places
        if events["returned"]:
            bits, call = map(int, events["returned"][0])
            value = np.frombuffer(bits.to_bytes(8, "little"), self.inputs.dtype[RETURN], 1)[0]
            return self.inputs.wrong_return(value, f"in call {call:,}")
        if bounds := events["overwrote"] or events["outside"]:
            slot, offset = map(int, bounds[0])
            verb = "wrote" if events["overwrote"] else "read or wrote"
            what = outside_buffer(self.inputs, slot, offset, verb)
        elif events["stack"]:
            what = "overflowed its stack"
        elif events["signal"]:
            number, address = map(int, events["signal"][0])
            what = _SIGNALS.get(
                signal.Signals(number), f"crashed on an invalid access to address {address:#x}"
            ).format(seconds=call_seconds(manifest), real_seconds=5 * call_seconds(manifest))
        else:
            status = int(events["ended"][0][0]) if events["ended"] else status
            what = f"ended the process with status {status}"
            if status < 0:
                what = f"was killed: {signal.strsignal(-status)}"
        frames = [frame for (at,) in events["frame"] for frame in places.frames(int(at))]
        printed = f' after printing "{words}"' if words else ""
        function = manifest.prepare if mode == "prepare" else manifest.function
        return failure_of(function, what, places.stack(frames), printed)


def _wait(process: "subprocess.Popen[bytes]", seconds: float) -> int:
    """Return the exit status of a process, which is killed after `seconds`.

    It blocks, because a wait with a time-out polls, which would disturb a timing measurement.
    """
    killer = threading.Timer(seconds, process.kill)
    killer.start()
    try:
        return process.wait()
    finally:
        killer.cancel()
        process.kill()
        process.wait()
