"""Kernels for the virtual bench, and ways to make it misbehave."""

import random
import signal
from collections import Counter
from contextlib import closing, contextmanager, suppress

import numpy as np
from support import CLEAN, OUT, arg, ctrl_c_interrupts

from leakbench.capture.boards.firmware.calls import Calls
from leakbench.capture.boards.firmware.driver import FirmwareDriver
from leakbench.capture.boards.scope import Scope
from leakbench.capture.boards.virtual.bench import VirtualBench, VirtualMicrocontroller
from leakbench.capture.boards.virtual.probe import Probe
from leakbench.capture.boards.virtual.scope import VirtualScope
from leakbench.capture.boards.virtual.target import Target
from leakbench.capture.store import open_store
from leakbench.targets import load_target
from leakbench.targets._inputs import classes
from leakbench.targets.inputs import Inputs, cases_of
from leakbench.targets.platforms.boards import BOARDS
from leakbench.targets.platforms.scope_settings import BoardSettings
from leakbench.targets.toolchain.build import Builder
from leakbench.targets.toolchain.compilers import find_compiler

# Each share on its own, with a public value on the buses in between. It saves registers.
SHARES = """
__attribute__((noinline)) void g(const volatile uint32_t *share, volatile uint32_t *out) {
    __asm__ volatile("push {r4-r7}; mov r4, r8; mov r5, r9; mov r6, sl; mov r7, fp; pop {r4-r7}");
    for (int i = 0; i < 2; i++) out[i] = share[i] * 3;
    __asm__ volatile("movs r0, #0; movs r1, #0; movs r2, #0; movs r3, #0; push {r0-r3}; pop {r0-r3}"
                     ::: "r0", "r1", "r2", "r3", "cc");
}
void f(const uint32_t *key, uint32_t *out) {
    g(key, out);
    g(key + 2, out + 2);
}"""
MASKED = [arg("key", "secret", count=2, shares=2, fixed=0), OUT]
UNMASKED = [MASKED[0] | {"zero_masks": True}, OUT]
TWINS = [(UNMASKED, "leak"), (MASKED, CLEAN)]
# Leaks on line 5 alone, after PAD loops that do not.
LATE = """
void f(const uint32_t *key, volatile uint32_t *out) {
    for (volatile int i = 0; i < PAD; i++) {}
    out[0] = key[0];
    __asm__ volatile("movs r0, #0; movs r2, #0; movs r3, #0; push {r0}; pop {r0}"
                     ::: "r0", "r2", "r3", "cc");
    for (volatile int i = 0; i < 10; i++) {}
}"""
ZERO_KEY = [arg("key", "secret", count=4, fixed=0), OUT]


def on_board(shop, target, board="cwlite-arm", **settings):
    defaults = {"platforms": [board], "scope": "virtual", "traces": 200}
    return shop.one("tvla", target, **(defaults | settings))


def main_store(shop):
    (path,) = (p for p in (shop.path / "out/traces").glob("*.zarr") if "control" not in p.name)
    return open_store(path)


def disk_used(shop):
    """Return the bytes of a run's stores, on a disk with blocks of 4 KiB."""
    sizes = (p.stat().st_size for p in (shop.path / "out/traces").rglob("*") if p.is_file())
    return sum(size + -size % 4096 for size in sizes)


def firmware_of(shop, target, board="cwlite-arm", cc="zig", opt="O2"):
    """Return the calls of a target's firmware, and its HEX file."""
    made = Builder().build(load_target(target), BOARDS[board], find_compiler(cc), opt)
    calls = Calls(made, Inputs(made.manifest, 4, 7, cases_of(made.manifest)[0]))
    return calls, BOARDS[board].image(made.path).save(shop.path / "image")


@contextmanager
def connected(calls, image, leave=lambda scope: None, **settings):
    """Yield a driver and its virtual bench. `leave` changes the scope as another program might."""
    chosen = BoardSettings(scope="virtual", **settings)
    model = chosen.scope_model or calls.board.scope
    with closing(VirtualMicrocontroller(calls.board, model, chosen, 0, image)) as bench:
        leave(bench.scope)
        with closing(FirmwareDriver(bench, image, calls, chosen)) as driver:
            yield driver, bench


@contextmanager
def driving(shop, target, board="cwlite-arm", cc="zig", opt="O2", **settings):
    """Yield a driver on a virtual bench, and that bench's board."""
    with connected(*firmware_of(shop, target, board, cc, opt), **settings) as (driver, bench):
        yield driver, bench.target


@contextmanager
def swallowing_ctrl_c(monkeypatch, owner, method, call):
    """Press Ctrl-C in one call of a method, inside an `except:` such as chipwhisperer has."""
    real, calls = getattr(owner, method), []

    def swallowing(*arguments, **keys):
        calls.append(None)
        if len(calls) == call:
            with suppress(BaseException):
                signal.raise_signal(signal.SIGINT)
        return real(*arguments, **keys)

    with ctrl_c_interrupts():
        with monkeypatch.context() as patch:
            patch.setattr(owner, method, swallowing)
            yield calls
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


FAULTS = ["time-out", "missed trigger", "bad CRC", "stale reply", "hung", "USB"]


def inject(monkeypatch, rate, kinds=FAULTS[:-1], seed=0):
    """Make each of these happen at `rate`, by request or by trigger. Return their counts."""
    rng, made = random.Random(seed), Counter()
    send, edge, arm = VirtualScope.send, Probe._edge, Scope.arm
    late, last = bytearray(), {}  # the last reply of each length

    def happens(kind, rate=rate):
        happened = kind in kinds and rng.random() < rate
        made[kind] += happened
        return happened

    def faulty_send(scope, data):
        is_request = len(data) > 3 and not scope.board._loader
        if is_request and happens("hung"):
            scope.board.hold_in_reset()
        scope.received += late
        late.clear()
        before = len(scope.received)
        send(scope, data)
        reply = scope.received[before:]
        if not (is_request and len(reply) > 6):
            return
        if happens("time-out"):  # it comes after the next request
            late.extend(reply)
            del scope.received[before:]
        elif happens("bad CRC"):
            scope.received[before + rng.randrange(len(reply) - 6)] ^= 0x80
        elif len(reply) in last and happens("stale reply"):
            scope.received[before:before] = last[len(reply)]
        last[len(reply)] = reply

    def faulty_edge(probe, high):
        sweep = probe.sweep
        if not (high and sweep and happens("missed trigger", rate / sweep.wanted)):
            edge(probe, high)

    def faulty_arm(scope, shot, seconds):
        if happens("USB"):
            raise OSError("pipe error")
        arm(scope, shot, seconds)

    monkeypatch.setattr(VirtualScope, "send", faulty_send)
    monkeypatch.setattr(Probe, "_edge", faulty_edge)
    monkeypatch.setattr(Scope, "arm", faulty_arm)
    return made


def after_trace(monkeypatch, first, change, board=Target):
    """From this trace on, `change` what the probe picks up."""
    levels, announce, state = board.levels, VirtualBench.announce, {"begun": first == 0}

    def watch(bench, trace):
        announce(bench, trace)
        state["begun"] |= first <= trace < 10**9

    monkeypatch.setattr(VirtualBench, "announce", watch)
    monkeypatch.setattr(
        board, "levels", lambda t: change(levels(t)) if state["begun"] else levels(t)
    )


def changing_segments(monkeypatch, change):
    """Call `change(signal, trace)` on what the probe has picked up of each trace."""
    flush = Probe.flush

    def changed(probe):
        pending = probe._pending
        flush(probe)
        if pending:
            change(pending.sweep.segments[-1], pending.trace)

    monkeypatch.setattr(Probe, "flush", changed)


def with_crosstalk(monkeypatch):
    """Make the probe pick up each trace's class, as a faulty set-up might."""

    def crosstalk(signal, trace):
        label = np.zeros(1, np.uint8)
        classes(0, np.array([trace]), label)
        signal += 20.0 * label[0]

    changing_segments(monkeypatch, crosstalk)
