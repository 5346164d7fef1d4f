"""Extracts the source and the machine code around a build's findings, for the report."""

import bisect
from collections.abc import Iterable, Iterator

import capstone

from leakbench.results import Excerpt, Finding, Outcome
from leakbench.simulator.cores import CORES
from leakbench.targets.toolchain.build import Build

_MOST_FINDINGS = 8  # of a result; of those on `data` and `power`, half as many
_LINES, _BEFORE, _AFTER = 3, 5, 3
_LOOK_BACK, _LONGEST_INSTRUCTION, _LONGEST_LINE = 32, 16, 160
_MACHINES = {
    "EM_ARM": (capstone.CS_ARCH_ARM, capstone.CS_MODE_ARM),
    "EM_RISCV": (capstone.CS_ARCH_RISCV, capstone.CS_MODE_RISCV64 | capstone.CS_MODE_RISCVC),
    "EM_X86_64": (capstone.CS_ARCH_X86, capstone.CS_MODE_64),
    "EM_AARCH64": (capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM),
}


def excerpts_of(build: Build, outcomes: Iterable[Outcome]) -> list[Excerpt]:
    findings = {
        each.address: each
        for outcome in outcomes
        for rank, found in enumerate(outcome.findings[:_MOST_FINDINGS])
        if found.kind != "power" or rank < _MOST_FINDINGS // 2
        for each in (found, found.partner)
        if each and each.address is not None
    }
    lines = build.program.lines(without=build.places.harness[0]) if findings else ()
    starts = sorted(span.start for span, _, _ in lines)
    return [_excerpt(build, finding, address, starts) for address, finding in findings.items()]


def _excerpt(build: Build, finding: Finding, address: int, starts: list[int]) -> Excerpt:
    """Return the code around an address. Instructions are known to begin at `starts`."""
    program, places = build.program, build.places
    path = build.manifest.resolve(finding.file) if finding.file else None
    near = starts[bisect.bisect(starts, address - _LOOK_BACK) - 1 : bisect.bisect(starts, address)]
    inside = (at for at in near if program.symbol_at(at) == program.symbol_at(address))
    # Data among the code can throw the decoder out of step, and a caller's address need not be
    # that of an instruction's first byte.
    tries = ([*_decoded(build, start, address)] for start in (*inside, address))
    code = next((c for c in tries if any(at == address for at, _ in c)), [])
    first = max(0, sum(at < address for at, _ in code) - _BEFORE)

    def line_of(at: int) -> int | None:
        frames = (f for f in places.frames(at) if f.path and f.path.resolve() == path)
        return next((frame.line for frame in frames), None)

    numbers = range(finding.line - _LINES, finding.line + _LINES + 1) if finding.line else ()
    texts = ((number, places.text_of(path, number)) for number in numbers if path)
    target, platform, compiler, opt = build.record.build_key
    return Excerpt(
        target=target,
        platform=platform,
        compiler=compiler,
        opt=opt,
        address=address,
        line=finding.line,
        source=[(n, text.expandtabs(4)[:_LONGEST_LINE]) for n, text in texts if text is not None],
        code=[(at, text, line_of(at)) for at, text in code[first:]],
    )


def _decoded(build: Build, start: int, address: int) -> Iterator[tuple[int, str]]:
    """Yield the instructions from `start` to a few past `address`, within its function."""
    program, core, after = build.program, CORES.get(build.platform.core or ""), 0
    symbol, machine = program.symbol_at(address), program.header["e_machine"]
    if machine not in _MACHINES:
        return
    arch, mode = _MACHINES[machine]
    if core and core.code_bit:
        mode = capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS
    elif machine == "EM_ARM" and (program.value_of(symbol or "") or 0) & 1:
        mode = capstone.CS_MODE_THUMB
    code = program.read(start, address - start + (1 + _AFTER) * _LONGEST_INSTRUCTION)
    for at, _, mnemonic, operands in capstone.Cs(arch, mode).disasm_lite(code, start):
        if after > _AFTER or program.symbol_at(at) != symbol:
            return
        yield at, f"{mnemonic} {operands}".strip()
        after += at >= address
