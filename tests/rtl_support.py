"""Build the Verilog with Verilator and Yosys, and drive it through the benches in tests/rtl."""

import atexit
import ctypes
import json
import shutil
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from support import runner

from leakbench.targets.sources import SOURCE_ROOT
from leakbench.targets.tables.cdt import Cdt

RTL = SOURCE_ROOT.parent / "rtl"
BENCHES = Path(__file__).resolve().parent / "rtl"
MERGE_EXCHANGE, BINARY_SEARCH = "lb_merge_exchange_sampler", "lb_binary_search_sampler"
SEEDED, GENERATOR = "lb_seeded_sampler", "lb_cshake256"

# Tian, Wang and Szefer: cycles by batch size, at 64 bits and 78 entries.
PUBLISHED_CYCLES = {
    1: 4048, 2: 4012, 4: 4230, 8: 4490, 16: 4994, 32: 6130, 64: 8799, 80: 10155, 100: 11947,
    128: 14315, 160: 17081, 256: 27287, 320: 34039, 512: 56929, 640: 73301, 1000: 121643,
    1024: 125451, 1280: 164607, 2560: 376973, 5120: 868001,
}  # fmt: skip


def tool(name, *arguments, **options):
    """Return what a program prints. It must be there, and succeed."""
    assert shutil.which(name), f"{name} is not on PATH; `make test` installs it"
    done = subprocess.run([name, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return done.stdout


@cache
def _scratch():
    path = tempfile.mkdtemp(prefix="leakbench-rtl-")
    atexit.register(shutil.rmtree, path)
    return path


def folder_with_table(family):
    folder = Path(tempfile.mkdtemp(dir=_scratch()))
    for name, text in family.verilog().items():
        (folder / name).write_text(text)
    return folder


def verilate(top, family, *options, **parameters):
    """Run Verilator, for which any warning is an error. Return the folder of its output."""
    folder = folder_with_table(family)
    tool(
        "verilator", "-Wall", "--default-language", "1364-2005", f"-I{folder}",
        "-y", RTL, "-y", RTL / "cw305", "-y", BENCHES,
        "--Mdir", folder, "--prefix", "Vdut", *options,
        *(f"-G{name}={value}" for name, value in parameters.items()), f"{top}.v",
    )  # fmt: skip
    return folder


@cache
def _runtime():
    """Compile Verilator's library and header once. Return the flags and the object."""
    include = Path(tool("verilator", "--getenv", "VERILATOR_ROOT").strip(), "include")
    flags = ["-std=c++17", "-fPIC", "-pthread", f"-I{include}", f"-I{include / 'vltstd'}"]
    header, source = Path(_scratch(), "runtime.h"), Path(_scratch(), "runtime.cpp")
    used = "verilated.h", "iostream", "random", "sstream"
    header.write_text("".join(f"#include <{name}>\n" for name in used))
    source.write_text('#include "verilated.cpp"\n#include "verilated_threads.cpp"\n')
    tool("g++", *flags, header)
    tool("g++", *flags, "-c", source, "-o", source.with_suffix(".o"))
    return [*flags, "-include", header], source.with_suffix(".o")


def build(top, family, bench, *flags, **parameters):
    """Return a bench, linked with a design."""
    folder = verilate(top, family, "--cc", "--x-assign", "unique", **parameters)
    sources = [*sorted(folder.glob("*.cpp")), BENCHES / bench]
    (folder / "all.cpp").write_text("".join(f'#include "{path}"\n' for path in sources))
    common, runtime = _runtime()
    tool("g++", *common, *flags, f"-I{folder}", "all.cpp", runtime, "-o", "bench", cwd=folder)
    return folder / "bench"


@cache
def _kernel(top, family):
    name = {MERGE_EXCHANGE: "cdt-merge-exchange", BINARY_SEARCH: "cdt-binary-search"}[top]
    return runner(name, "host", "gcc", **family.values)


@cache
def kernel_samples(top, family, tape):
    """Return what the compiled C kernel makes of a tape of whole batches."""
    program = _kernel(top, family)
    tapes = np.frombuffer(tape, np.uint8).reshape(-1, family.sizes()["tape_size"])
    frames = program.inputs.sample(len(tapes))
    frames["tape"] = tapes
    return program.call(frames)["out"].ravel().tolist()


def words_of(tape):
    return np.frombuffer(tape + bytes(-len(tape) % 4), "<u4").tolist()


@dataclass
class Offer:
    """A batch for sampler_bench.cpp, which explains the fields."""

    words: list[int]
    tape_stall: int = 0
    dout_stall: int = 0
    cut: int = 0


@dataclass
class Outcome:
    cycles: int
    words_taken: int
    samples: list[int]


@cache
def _sampler_bench(top, family):
    flags = [f"-DBATCH={family.batch}", f"-DDOUT_BITS={(family.depth - 1).bit_length() + 1}"]
    return build(top, family, "sampler_bench.cpp", *flags, *["-DSEEDED"] * (top == SEEDED))


def simulate(top, family, offers, seed=0):
    """Run batches in a row, after one cycle of reset. The seed sets stalls and initial state."""
    lines = ([o.tape_stall, o.dout_stall, o.cut, len(o.words), *o.words] for o in offers)
    text = "\n".join(" ".join(map(str, line)) for line in lines)
    rows = _numbers(tool(_sampler_bench(top, family), seed, input=text))
    assert len(rows) == len(offers)
    return [Outcome(cycles, taken, samples) for cycles, taken, *samples in rows]


def squeeze(bench, counts, stall=0):
    """Return the cycles and the bytes of each count of words, read after a reset of its own."""
    rows = _numbers(tool(bench, stall, *counts))
    return [(cycles, np.array(words, "<u4").tobytes()) for cycles, *words in rows]


@cache
def _sorter_bench(size):
    return build("lb_merge_exchange_sorter", Cdt(), "sorter_bench.cpp", SIZE=size)


def sort(words):
    """Return the sorter's cycles, the pairs of addresses that it wrote, and the words after."""
    text = " ".join(map(str, words))
    (cycles, *written), after = _numbers(tool(_sorter_bench(len(words)), input=text))
    return cycles, list(zip(written[::2], written[1::2], strict=True)), after


def _numbers(text):
    return [list(map(int, line.split())) for line in text.splitlines()]


def synthesise(top, family, **parameters):
    """Return how many of each 7-series cell Yosys makes of a design."""
    folder = folder_with_table(family)
    for source in RTL.rglob("*.v"):  # Yosys looks beside a file for what it includes
        shutil.copy(source, folder)
    chosen = "".join(f" -chparam {name} {value}" for name, value in parameters.items())
    script = (
        f"read_verilog -defer {' '.join(sorted(path.name for path in folder.glob('*.v')))}; "
        f"hierarchy -top {top}{chosen}; synth_xilinx -family xc7 -flatten; check -assert; "
        "tee -q -o cells.json stat -json"
    )
    tool("yosys", "-q", "-p", script, cwd=folder)
    return Counter(json.loads((folder / "cells.json").read_text())["design"]["num_cells_by_type"])


@cache
def _board_library(top, family):
    path = build(
        "cw305_board", family, "cw305_bus.cpp", "-shared", BINARY_SEARCH=int(top == BINARY_SEARCH)
    )
    library = ctypes.CDLL(str(path))
    board, number = ctypes.c_void_p, ctypes.c_uint64
    transfer = [board, ctypes.c_uint32, ctypes.c_char_p, ctypes.c_size_t]
    for name, result, arguments in [
        ("open", board, [number, ctypes.c_int]),
        ("close", None, [board]),
        ("write", None, transfer),
        ("read", None, transfer),
        ("idle", None, [board, number]),
        ("trigger_cycles", number, [board]),
        ("trigger_edges", number, [board]),
        ("usb_clock", None, [board, ctypes.c_bool]),
        ("pulse", None, [board]),
        ("leaking", number, [board]),
        ("faults", number, [board]),
    ]:
        function = getattr(library, f"cw305_{name}")
        function.restype, function.argtypes = result, arguments
    return library


class SimulatedCW305:
    """lb_cw305_top behind the USB object of chipwhisperer's CW305, from a random initial state.

    Time passes during a transfer, in `idle`, and for `latency` cycles of PLL1 before a transfer.
    """

    def __init__(self, top, family, megahertz=37.3, seed=0, latency=0):
        self._library, self.latency = _board_library(top, family), latency
        self._board = self._library.cw305_open(round(1e6 / megahertz), seed)
        self.idle(20)  # the clocks run for a while before the host's first word

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        if self._board:
            faults = self._call("faults")
            self._call("close")
            self._board = None
            assert not faults, (
                "both sides drove the bus, a byte came late, or the clock was not PLL1"
            )

    def _call(self, name, *arguments):
        assert self._board, "the board is closed"
        return getattr(self._library, f"cw305_{name}")(self._board, *arguments)

    def target(self):
        """Return a real CW305 object that is connected to this."""
        from chipwhisperer.capture.targets import CW305  # slow to import

        target = CW305()
        target.platform, target._naeusb = "cw305", self
        return target

    def cmdWriteMem(self, address, data):  # noqa: N802
        self.idle(self.latency)
        self._call("write", address, bytes(data), len(data))

    def cmdReadMem(self, address, size):  # noqa: N802
        self.idle(self.latency)
        data = ctypes.create_string_buffer(size)
        self._call("read", address, data, size)
        return bytearray(data.raw)

    def sendCtrl(self, request, value):  # noqa: N802
        """Stop the USB clock, start it, or pulse usb_trigger."""
        assert (request, value in (4, 5, 6)) == (0x22, True)
        self._call("pulse") if value == 6 else self._call("usb_clock", value == 5)

    @property
    def leaking_cycles(self):
        return self._call("leaking")

    def idle(self, cycles):
        self._call("idle", cycles)

    @property
    def trigger_cycles(self):
        return self._call("trigger_cycles")

    @property
    def trigger_edges(self):
        return self._call("trigger_edges")
