"""Extracts the source and the machine code around a build's findings, for the report."""

import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import capstone

from leakbench.campaigns.line_hash import LineHashes
from leakbench.results import Excerpt, Finding, Outcome
from leakbench.simulator.cores import CORES
from leakbench.simulator.isa.instruction import Features, Fetched
from leakbench.targets.toolchain.build import Build

_MOST_FINDINGS = 8  # of a result; of those on `data` and `power`, half as many
_LINES, _BEFORE, _AFTER = 3, 5, 3
_LOOK_BACK, _LONGEST_INSTRUCTION, _LONGEST_LINE = 32, 16, 160
_CALLS = "call ", "bl ", "blr "
_MACHINES = {
    "EM_ARM": (capstone.CS_ARCH_ARM, capstone.CS_MODE_ARM),
    "EM_X86_64": (capstone.CS_ARCH_X86, capstone.CS_MODE_64),
    "EM_AARCH64": (capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM),
}


def with_code(build: Build, outcomes: list[Outcome]) -> tuple[list[Outcome], list[Excerpt]]:
    """Return the outcomes with each finding's instruction and line hash, and some excerpts."""
    code_at, hashes = cache(_Disassembly(build).around), cache(LineHashes)

    def completed(finding: Finding) -> Finding:
        # SARIF puts a finding without a file on the manifest's first line.
        path = build.manifest.resolve(finding.file) if finding.file else build.manifest.path
        address, code = (None, []) if finding.address is None else code_at(finding.address)
        added = {
            "address": address,
            "instruction": finding.instruction
            or next((t for at, t in code if at == address), None),
            "line_hash": hashes(path).of(finding.line or 1) if path.is_file() else None,
            "partner": finding.partner and completed(finding.partner),
        }
        return finding.model_copy(update=added)

    outcomes = [o.model_copy(update={"findings": [*map(completed, o.findings)]}) for o in outcomes]
    shown = {
        each.address: each
        for outcome in outcomes
        for found in _shown(outcome.findings)
        for each in (found, found.partner)
        if each and each.address is not None
    }
    return outcomes, [_excerpt(build, f, *code_at(address)) for address, f in shown.items()]


def _shown(findings: list[Finding]) -> Iterator[Finding]:
    """Yield the findings that get an excerpt: the first few, and the first of each cause."""
    causes = set()
    for rank, finding in enumerate(findings):
        cause = finding.cause and (finding.element, finding.cause)
        first_of_cause = cause and cause not in causes
        causes.add(cause)
        if first_of_cause or rank < _MOST_FINDINGS // (2 if finding.kind == "power" else 1):
            yield finding


@dataclass
class _Disassembly:
    """Decodes the instructions of a build around given addresses."""

    build: Build

    def _starts(self, address: int) -> list[int]:
        """Return where instructions begin near an address, as the debugging information says."""
        return sorted(span.start for span, _, _ in self.build.program.lines([address]))

    def around(self, address: int) -> tuple[int, list[tuple[int, str]]]:
        """Return where the instruction at `address` begins, and it with its neighbours."""
        starts, symbol_at = self._starts(address), self.build.program.symbol_at
        first, end = bisect.bisect(starts, address - _LOOK_BACK) - 1, bisect.bisect(starts, address)
        inside = (at for at in starts[max(first, 0) : end] if symbol_at(at) == symbol_at(address))
        # Data among the code can throw the decoder out of step, so later starts are tried too.
        for start in (*inside, address):
            code = [*_decoded(self.build, start, address)]
            # valgrind names a caller by the last byte of its call.
            calls = (
                at
                for (at, text), (after, _) in pairwise(code)
                if after == address + 1 and text.startswith(_CALLS)
            )
            begins = next(calls, address)
            if begins in dict(code):
                return begins, code[max(0, sum(at < begins for at, _ in code) - _BEFORE) :]
        return address, []


def _excerpt(build: Build, finding: Finding, address: int, code: list[tuple[int, str]]) -> Excerpt:
    """Return the source around a finding, with the instructions around its address."""
    places = build.places
    path = build.manifest.resolve(finding.file) if finding.file else None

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
        code=[(at, text, line_of(at)) for at, text in code],
    )


def _decoded(build: Build, start: int, address: int) -> Iterator[tuple[int, str]]:
    """Yield the instructions from `start` to a few past `address`, within its function."""
    program, after = build.program, 0
    symbol = program.symbol_at(address)
    code = program.read(start, address - start + (1 + _AFTER) * _LONGEST_INSTRUCTION)
    for at, text in _disassembled(build, code, start, symbol):
        if after > _AFTER or program.symbol_at(at) != symbol:
            return
        yield at, text
        after += at >= address


def _disassembled(
    build: Build, code: bytes, start: int, symbol: str | None
) -> Iterator[tuple[int, str]]:
    """Yield the address and the text of each instruction, up to the first that is not known."""
    core, machine = CORES.get(build.platform.core or ""), build.program.header["e_machine"]
    if core and machine == "EM_RISCV":  # the core's decoder knows extensions that Capstone lacks
        at, features = start, Features(fpu=True)
        while word := code[at - start :][:4]:
            if not (found := core.decode(Fetched(word.ljust(4, b"\0"), at), features)).beats:
                return
            yield at, found.text
            at += found.size
    elif machine in _MACHINES:
        arch, mode = _MACHINES[machine]
        if core and core.code_bit:
            mode = capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS
        elif machine == "EM_ARM" and (build.program.value_of(symbol or "") or 0) & 1:
            mode = capstone.CS_MODE_THUMB
        for at, _, mnemonic, operands in capstone.Cs(arch, mode).disasm_lite(code, start):
            yield at, f"{mnemonic} {operands}".strip()
