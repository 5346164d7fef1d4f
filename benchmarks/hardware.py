"""Measure the Verilog against the merge-exchange paper, and write docs/hardware.md.

`make hardware` runs this. Verilator counts the cycles, and Yosys the cells. Every batch on a tape
is also compared with the C kernel. The exit status is 1 if merge-exchange takes more cycles than
were published.
"""

import sys
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from leakbench.targets.tables.cdt import Cdt

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

import rtl_support as rtl  # type: ignore[import-not-found]  # noqa: E402

# Parameters that give each depth.
DEPTHS: dict[int, dict[str, Any]] = {
    32: {"sigma": 3.33, "tail_cut": 9.42},
    78: {"sigma": 8.5, "tail_cut": 9.06},
    110: {"sigma": 8.5, "tail_cut": 12.94},
    430: {"sigma": 53.75, "tail_cut": 8},
    1718: {"sigma": 215, "tail_cut": 7.99},
}
Size = tuple[int, int, int]  # batch, width, depth

# From the paper.
CYCLES: dict[Size, int] = {(n, 64, 78): count for n, count in rtl.PUBLISHED_CYCLES.items()}
CYCLES |= {(512, 64, 32): 50_700, (512, 128, 110): 60_953}
WITH_GENERATOR: dict[Size, int] = {(512, 64, 78): 62_256, (512, 128, 110): 71_328}
SORT_OF_512, BINARY_SEARCH_CYCLES = 22_382, 2_560
CELLS: dict[Size, tuple[int, int, int]] = {
    (1, 64, 78): (630, 681, 3),
    (160, 64, 78): (798, 768, 3),
    (512, 64, 78): (907, 812, 3),
    (1024, 64, 78): (820, 837, 5),
    (160, 128, 78): (988, 1215, 4),
    (160, 64, 1718): (907, 847, 5),
}

# The LUTs that a cell takes, where it is not a LUT1 to LUT6.
_OTHER_LUTS = {"INV": 1, "RAM32M": 4, "RAM64M": 4, "RAM64X1D": 2, "RAM128X1D": 4}
_NOT_COUNTED = {"BUFG", "CARRY4", "IBUF", "IOBUF", "MUXF7", "MUXF8", "OBUF", "ODDR"}
_missed: list[str] = []

PAGE = """\
# Hardware

`targets/rtl/` has the sampler of Tian, Wang and Szefer (2019) in Verilog-2005, and a baseline.
`make hardware` writes this page, with {verilator} and {yosys}. All figures
come from simulation and synthesis. **No bitstream has been built or run.** [The `rtl` platform](rtl.md)
tests the designs for leaks.

## Designs

| Top | What it is |
|-|-|
| `lb_merge_exchange_sampler` | Sorts a batch of keys in among the table's entries, gives each the latest entry's magnitude, and sorts them back. One dual-port memory, two cycles a comparison. No address depends on a key. |
| `lb_binary_search_sampler` | Finds one bit of the magnitude a cycle. Its time is fixed, but its table addresses follow the key. |
| `lb_cshake256` | The generator. Its seed and customisation string are parameters. |
| `lb_seeded_sampler` | Merge-exchange, with the generator for its tape. |
| `lb_cw305_top` | Either sampler on [the CW305](#the-cw305). |

Both samplers equal the C kernels bit for bit on the same tape. So merge-exchange departs from the
paper where the C does: its network sorts, it breaks ties, and a sign stays with its sample. It also
drops the keys before the second sort, which then needs no comparator of its own.

| Ports | Meaning |
|-|-|
| `clk`, `rst` | Reset is synchronous and active high. One cycle is enough, at any time. |
| `start`, `ready` | A batch begins on an edge with both high. `ready` returns once its last sample has been taken. |
| `tape[31:0]`, `tape_valid`, `tape_ready` | The C kernels' tape, in little-endian words. A word's spare bytes carry over to the next batch, and reset drops them. |
| `dout`, `dout_valid`, `dout_ready` | The samples, in two's complement, ⌈log₂ depth⌉ + 1 bits wide. |

`cdt_table.vh` holds the table, its width and depth, and the defaults of the parameters `BATCH` and
`SIGN_FROM_KEY`. The generator of the C tables writes it:

```sh
leakbench tables rtl-merge-exchange --param precision=128 --param batch=160 --out .
```

With Verilator, put its folder first on the include path. Yosys looks beside the sources first, so
replace the file in a copy of `targets/rtl/`.

## Cycles

Cycles run from `start` to the last sample, after a reset, with neither stream stalled. Each figure
was the same for a random tape, one of zeros and one of ones. A batch that begins with spare bytes
can be a cycle shorter. The paper takes the sign from the key, and a fresh sign costs a byte more.
The ratio is that of the slower mode. {verdict}

The table has 78 entries of 64 bits:

{batches}

{sorter}

### Width and depth

For 512 samples, with the sign from the key:

{sweeps}

The paper's binary search takes {binary_search:,} cycles at depth 32, or exactly five a sample. Our
figure includes filling the pipeline, and is not held to theirs.

### The generator

For 512 samples, with the sign from the key. "Added" is the total less the sampler's cycles on a
tape. "Alone" is what our generator takes for the same words, from reset, with nobody to wait for.

{generator}

## Resources

Ours are from Yosys `synth_xilinx -family xc7 -flatten`. The published ones are from Vivado, for the
Artix-7 XC7A100T. **The tools differ, so the columns compare only roughly.** Nothing of ours was
placed or routed, and no timing closure was run, so we have no clock rate to set beside the paper's
108–125 MHz. An inverter counts as a LUT, and an 18-kbit block RAM as a half.

Merge-exchange without its generator, with the sign from the key:

{resources}

The records are inferred as block RAM in every row. The table has a ROM of its own, which Yosys
makes of LUTs at depth 78, and of block RAM at depth 1,718.

The other tops, for 160 samples, 78 entries of 64 bits and a fresh sign:

{others}

The paper's generator adds about 2,400 LUTs and 372 flip-flops. Ours keeps all 1,600 bits of its
state in flip-flops, and does a round a cycle.

## The CW305

`targets/rtl/cw305/` has the top level, its pins, and a Vivado script for the 35T and the 100T:

```sh
vivado -mode batch -source targets/rtl/cw305/build.tcl -tclargs 100t merge-exchange out cdt_table.vh
```

The sampler may also be `binary-search`, and without the last argument the table is the default.
**The script has not been run in Vivado, and the design has not met a board.** The tests drive the
simulated top level through `chipwhisperer`'s `CW305` class, with the bus timing of the board's
firmware and two unrelated clocks. They cannot show metastability or electrical timing.

The sampler runs on PLL1, which the constraints allow up to 50 MHz. That clock goes out to the scope,
and the trigger is high for just the cycles counted above. A run can wait for the pin `usb_trigger`, so that the USB
clock may be off meanwhile. A read passes two registers, as in NewAE's designs.

| Register | Name | Access | Content, in little-endian 32-bit words |
|-|-|-|-|
| `0x0000` | `IDENTITY` | read | `LBGS`, version 2, sampler (1 for binary search), batch, width, depth, sign (1 for the key's), CRC-32 of the table |
| `0x0001` | `STATUS` | read | Busy, runs finished since reset, cycles of the last run |
| `0x0002` | `GO` | write | Any byte starts a run, unless busy. With bit 1 it waits for `usb_trigger`, and with bit 2 it has the known leak. |
| `0x0003` | `RESET` | write | Any byte abandons a run and clears `STATUS`. Do this first, and wait until not busy. |
| `0x1000` on | `SAMPLES` | read | A signed word a sample, 32 to a register |
| `0x2000` on | `TAPE` | both | 128 bytes to a register. Not written while busy. |
"""  # noqa: E501


def family_of(size: Size, sign: str = "key") -> Cdt:
    batch, width, depth = size
    family = Cdt.model_validate(DEPTHS[depth] | {"batch": batch, "precision": width, "sign": sign})
    assert family.depth == depth
    return family


@cache
def cycles(top: str, size: Size, sign: str = "key") -> int:
    """Return the cycles of a batch, having seen that they are fixed and the samples right."""
    family = family_of(size, sign)
    length = int(family.sizes()["tape_size"])
    counts = set()
    for tape in (np.random.default_rng(0).bytes(length), bytes(length), b"\xff" * length):
        (outcome,) = rtl.simulate(top, family, [rtl.Offer(rtl.words_of(tape))])
        assert outcome.samples == rtl.kernel_samples(top, family, tape), f"{top} differs at {size}"
        counts.add(int(outcome.cycles))
    assert len(counts) == 1, f"the time of {top} depends on the tape at {size}"
    if top == rtl.MERGE_EXCHANGE and size in CYCLES:
        aim(f"batch, width and depth {size}, sign {sign}", max(counts), CYCLES[size])
    return counts.pop()


def aim(name: str, ours: int, published: int) -> None:
    if ours > published:
        _missed.append(name)


def cells(top: str, family: Cdt, **parameters: int) -> tuple[int, int, float]:
    """Return the LUTs, flip-flops and block RAMs."""
    made = rtl.synthesise(top, family, **parameters)
    luts = {f"LUT{inputs}": 1 for inputs in range(1, 7)} | _OTHER_LUTS
    flops, rams = {"FDRE": 1, "FDSE": 1}, {"RAMB18E1": 0.5, "RAMB36E1": 1}
    unknown = made.keys() - {*luts, *flops, *rams, *_NOT_COUNTED}
    assert not unknown, f"{top} has cells that nothing counts: {unknown}"
    lut, flop, ram = (sum(made[c] * n for c, n in kind.items()) for kind in (luts, flops, rams))
    if top == rtl.MERGE_EXCHANGE:  # what the page says of them
        assert ram > 0
        assert not made.keys() & _OTHER_LUTS.keys() - {"INV"}
    return int(lut), int(flop), ram


def table(heads: str, rows: Iterable[Sequence[object]]) -> str:
    def text(cell: object) -> str:
        if isinstance(cell, float):
            return f"{cell:g}"
        return f"{cell:,}" if isinstance(cell, int) else str(cell)

    lines = [f"| {heads} |", "|-" * (heads.count("|") + 1) + "|"]
    return "\n".join(lines + [f"| {' | '.join(map(text, row))} |" for row in rows])


def batches() -> str:
    rows = []
    for batch, published in rtl.PUBLISHED_CYCLES.items():
        key, fresh = (cycles(rtl.MERGE_EXCHANGE, (batch, 64, 78), s) for s in ("key", "fresh"))
        rows.append((batch, published, key, fresh, f"{max(key, fresh) / published:.3f}"))
    return table("Batch | Published | Ours, sign from key | Ours, fresh sign | Ratio", rows)


def sorter() -> str:
    words = np.random.default_rng(0).integers(2**32, size=512).tolist()
    count, pairs, after = rtl.sort(words)
    assert after == sorted(words)
    aim("the sort of 512 records", count, SORT_OF_512)
    return (
        f"One sort of 512 records takes {count:,} cycles, against {SORT_OF_512:,} published. "
        f"Its {len(pairs):,} comparisons\nwould ideally take {2 * len(pairs):,}."
    )


def sweeps() -> str:
    sizes = [(512, width, 78) for width in (64, 128, 192, 256)]
    sizes += [*((512, 64, depth) for depth in DEPTHS if depth != 78), (512, 128, 110)]
    tops = rtl.MERGE_EXCHANGE, rtl.BINARY_SEARCH
    return table(
        "Width | Depth | Published | Merge-exchange | Binary search",
        [(*size[1:], CYCLES.get(size, ""), *(cycles(top, size) for top in tops)) for size in sizes],
    )


def generator() -> str:
    bench, rows = rtl.build(rtl.GENERATOR, Cdt(), "generator_bench.cpp"), []
    for size, published in WITH_GENERATOR.items():
        batch, width, depth = size
        (outcome,) = rtl.simulate(rtl.SEEDED, family_of(size), [rtl.Offer([])])
        aim(f"batch, width and depth {size}, with the generator", outcome.cycles, published)
        ((alone, _),) = rtl.squeeze(bench, [batch * width // 32])
        added = outcome.cycles - cycles(rtl.MERGE_EXCHANGE, size)
        share = f"{added:,} ({added / outcome.cycles:.1%})"
        theirs = f"{published - CYCLES[size]:,} ({1 - CYCLES[size] / published:.1%})"
        rows.append((width, depth, published, theirs, outcome.cycles, share, alone))
    return table("Width | Depth | Published total | Added | Our total | Added | Alone", rows)


def resources() -> str:
    rows = []
    for size, published in CELLS.items():
        pairs = zip(cells(rtl.MERGE_EXCHANGE, family_of(size)), published, strict=True)
        rows.append((*size, *(count for pair in pairs for count in pair)))
    kinds = " | ".join(f"{kind} | Published" for kind in ("LUTs", "Flip-flops", "Block RAMs"))
    return table(f"Batch | Width | Depth | {kinds}", rows)


def others() -> str:
    family = family_of((160, 64, 78), "fresh")
    tops = rtl.MERGE_EXCHANGE, rtl.BINARY_SEARCH, rtl.GENERATOR
    rows = [(f"`{top}`", *cells(top, family)) for top in tops]
    rows += [
        (f"`lb_cw305_top`, {name}", *cells("lb_cw305_top", family, BINARY_SEARCH=number))
        for number, name in enumerate(["merge-exchange", "binary search"])
    ]
    return table("Top | LUTs | Flip-flops | Block RAMs", rows)


def version(name: str, option: str) -> str:
    return " ".join(rtl.tool(name, option).split()[:2])


def main() -> int:
    parts = {}
    for part in (batches, sorter, sweeps, generator, resources, others):
        parts[part.__name__] = part()
        print(parts[part.__name__], end="\n\n", flush=True)
    verdict = f"**Slower than published:** {'; '.join(_missed)}."
    if not _missed:
        verdict = "No merge-exchange figure exceeds a published one."
    page = PAGE.format(
        verilator=version("verilator", "--version"),
        yosys=version("yosys", "-V"),
        binary_search=BINARY_SEARCH_CYCLES,
        verdict=verdict,
        **parts,
    )
    (ROOT / "docs/hardware.md").write_text(page, encoding="utf-8")
    print(verdict)
    return 1 if _missed else 0


if __name__ == "__main__":
    sys.exit(main())
