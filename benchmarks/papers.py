"""Measure the built-in kernels against the papers' figures, and against our aims for them.

`make bench` runs this, and docs/papers.md holds what it prints. Cycles on a core are modelled.
Times on the host are measured here, and compared only with each other. A missed aim is reported,
and fails nothing.
"""

from functools import cache

import numpy as np

from leakbench.ctcheck.dudect import Timing
from leakbench.results import Cost
from leakbench.settings import Value
from leakbench.simulator.cost import cost_of
from leakbench.targets import load_target
from leakbench.targets.host.program import HostProgram
from leakbench.targets.inputs import Inputs, cases_of
from leakbench.targets.platforms import PLATFORMS
from leakbench.targets.toolchain.build import Build, Builder
from leakbench.targets.toolchain.compilers import find_compiler

COMPILERS = "zig", "gcc"
_GCC = {"host": "gcc", "rv64": "riscv64-unknown-elf-gcc"}
_BUILDER = Builder()
_missed: list[str] = []


def built(target: str, platform: str, cc: str, **parameters: Value) -> Build:
    compiler = find_compiler(cc if cc == "zig" else _GCC.get(platform, "arm-none-eabi-gcc"))
    return _BUILDER.build(
        load_target(target, parameters=parameters), PLATFORMS[platform], compiler, "O2"
    )


@cache
def cost(target: str, platform: str, cc: str = "zig", **parameters: Value) -> Cost:
    return cost_of(built(target, platform, cc, **parameters), seed=0)


def host_time(target: str, **parameters: Value) -> float:
    """Return the median ticks of the host's clock for a sample from a random tape."""
    made = built(target, "host", "zig", **parameters)
    inputs = Inputs(made.manifest, made.platform.pointer_size, 0, cases_of(made.manifest)[0])
    events, _ = HostProgram(made, inputs).launch(
        "time", inputs.sample(0), (4000, 3, 1e9), seconds=60
    )
    times, _, counts = Timing.of(events).bins.T
    return float(np.median(np.repeat(times, counts))) / int(made.manifest.parameters["batch"])


def aim(name: str, met: bool) -> str:
    _missed.extend([] if met else [name])
    return "met" if met else "MISSED"


def saber() -> None:
    print("Saber, one product: cycles of Toom-Cook, the NTT, and the NTT with short products")
    for core in ("cortex-m3", "cortex-m4", "rv64"):
        for cc in COMPILERS:
            toom, ntt, short = (
                cost(f"saber-{form}", core, cc).cycles for form in ("toom-cook", "ntt", "ntt-m3")
            )
            verdict = aim(f"Saber on {core} with {cc}", ntt < toom)
            print(
                f"  {core:10}{cc:4}{toom:9,}{ntt:9,}{short:9,}  ratio {toom / ntt:.2f}: {verdict}"
            )


def ring_lwe() -> None:
    print("Ring-LWE: cycles with NEON on cortex-a9, and scalar on cortex-m4")
    rows: list[tuple[str, str]] = [("ntt-neon", "ntt-sams2")]
    rows += [
        (f"rlwe-{op}-neon{ct}", f"rlwe-{op}{ct}")
        for ct in ("", "-ct")
        for op in ("keygen", "encrypt", "decrypt")
    ]
    for neon, scalar in rows:
        print(
            "  "
            f"{scalar:18}{cost(neon, 'cortex-a9').cycles:11,}{cost(scalar, 'cortex-m4').cycles:11,}"
        )
    walks = [cost("knuth-yao-lut", core, batch=256).cycles for core in ("cortex-a9", "cortex-m4")]
    print(f"  {'256 samples':18}{walks[0]:11,}{walks[1]:11,}")
    for cc in COMPILERS:
        four, one = (cost(name, "cortex-a9", cc).instructions for name in ("ntt-neon", "ntt-sams2"))
        verdict = aim(f"the NEON NTT with {cc}", 2 * four <= one)
        print(f"  {cc}: {four:,} instructions of {one:,}, or {four / one:.2f}: {verdict}")


def merge_exchange() -> None:
    print("512 samples of a CDT: merge-exchange, and the full scan")
    tables: dict[int, dict[str, Value]] = {
        78: {},
        110: {"preset": "8.5-128"},
        1718: {"sigma": 215, "tail_cut": 7.99},
    }
    names = "cdt-merge-exchange", "cdt-full-scan"
    for depth, parameters in tables.items():
        figures = {
            "cortex-m4 cycles": [
                float(cost(n, "cortex-m4", batch=512, **parameters).cycles) for n in names
            ],
            "host ticks": [512 * host_time(n, batch=512, **parameters) for n in names],
        }
        for unit, (sorting, scanning) in figures.items():
            verdict = (
                f": {aim(f'merge-exchange in {unit}', sorting <= scanning)}"
                if depth == 1718
                else ""
            )
            print(f"  {depth:5} entries, {unit:17}{sorting:12,.0f}{scanning:12,.0f}{verdict}")


def ziggurat() -> None:
    print("Ziggurat at sigma = 19600: bytes of tables and stack on cortex-m4; host ticks a sample")
    for precision in (64, 128):
        chosen: dict[str, Value] = {"sigma": 19600, "precision": precision}
        cut = {64: 9.2, 128: 13}[precision]
        search = host_time("cdt-binary-search", batch=1024, tail_cut=cut, **chosen)
        table = cost("cdt-binary-search", "cortex-m4", tail_cut=cut, **chosen).table_bytes
        print(f"  {precision:3} bits, cdt-binary-search     {table:,} bytes, {search:.0f} ticks")
        for name in ("ziggurat-original", "ziggurat-hardened", "ziggurat-isochronous"):
            # clang moves small constants from the tables into the code, so GCC's figure is larger.
            costs = [cost(name, "cortex-m4", cc, **chosen) for cc in COMPILERS]
            size = max(each.table_bytes + each.stack_bytes for each in costs)
            ticks = host_time(name, batch=1024, **chosen)
            small = aim(f"the size of {name} at {precision} bits", size < 2000)
            fast = aim(f"the time of {name} at {precision} bits", ticks <= 4 * search)
            print(
                f"  {precision:3} bits, {name:22}{size:,} bytes: {small:7}{ticks:6,.0f} ticks, "
                f"{ticks / search:.2f} times the search: {fast}; {costs[0].code_bytes:,} of code"
            )


def main() -> None:
    for part in (saber, ring_lwe, merge_exchange, ziggurat):
        part()
    print("Missed:", "; ".join(_missed) or "nothing")


if __name__ == "__main__":
    main()
