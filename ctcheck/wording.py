"""Builds the sentences in which checks state their findings and their assumptions."""

from collections.abc import Collection, Sequence

from leakbench.results import Finding, counted
from leakbench.settings import Assumed
from leakbench.targets.manifests.manifest import CLASS, SEED, Manifest
from leakbench.targets.toolchain.build import Build
from leakbench.targets.toolchain.harness import DECLASSIFY

_NOUNS = {"branch": "a branch", "address": "an address", "latency": "an instruction's time"}
_FIXED_TIME: dict[Assumed, str] = {
    "variable-multiply": "Multiplications take a fixed time, but for the Cortex-M3's long ones",
    "variable-float": "Floating-point arithmetic takes a fixed time, even on subnormal numbers",
    "variable-shift": "Shifts take a fixed time, whatever their count",
}
_TRY_ISOCHRONY = (
    "The code declassifies a value. If that ends a rejection loop, even a sound sampler fails "
    "dudect. Run `--checks isochrony` on an emulated core, which tests whether its time depends on "
    "its output or on a secret parameter."
)


def listed(words: Sequence[str]) -> str:
    """Return "a", "a and b" or "a, b and c"."""
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def summary_of(findings: list[Finding]) -> str:
    """Return a sentence that says what depends on the secret, and on how many lines."""
    nouns = [noun for kind, noun in _NOUNS.items() if any(f.kind == kind for f in findings)]
    what = f"{listed(nouns)} {'depend' if nouns[1:] else 'depends'}"
    lines = len({(finding.file, finding.line, finding.function) for finding in findings})
    return f"{what[0].upper()}{what[1:]} on the secret, on {counted(lines, 'line')}."


def timing_finding(build: Build, detail: str) -> Finding:
    """Return dudect's finding. If the code declassifies a value, it points to `isochrony`."""
    # The linker drops the function behind LB_DECLASSIFY unless something calls it.
    declassifies = not build.manifest.own_platform and (
        build.manifest.declassify or DECLASSIFY in build.harness.symbols
    )
    remedy = _TRY_ISOCHRONY if declassifies else None
    return Finding(kind="timing", function=build.manifest.function, detail=detail, remedy=remedy)


def held_sentence(manifest: Manifest, varied: Collection[str] = ()) -> str:
    """Return a sentence naming the public inputs that a check did not vary, or "" if none."""
    names = []
    for slot in manifest.slots:
        constant = slot.bounds[0] == slot.bounds[1] or slot.variation == "never"
        if slot.role == "public" and constant and slot.name not in (CLASS, SEED, *varied):
            several = len(slot.held_values)
            names.append(f"`{slot.name}`" + (f" (at {several} values)" if several > 1 else ""))
        elif slot.spans and sum(end - start for start, end in slot.spans) < slot.size:
            names.append(f"the public bytes of `{slot.name}`")
    return f"Of the public inputs, this check held {listed(names)}." if names else ""


def timing_assumptions(assume: Collection[Assumed]) -> list[str]:
    """Return what ctgrind and taint both take for granted about the processor."""
    return [
        *(
            f"{sentence}; --assume {name} drops this."
            for name, sentence in _FIXED_TIME.items()
            if name not in assume
        ),
        "Of other instructions, only divisions and square roots may take a variable time, and the "
        "processor neither speculates nor prefetches on secret values.",
    ]
