"""Defines, reads and writes results.json, whose format docs/results.md describes."""

import hashlib
import json
import shlex
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import ValidationError, WrapValidator

from leakbench.errors import InputError
from leakbench.figures import Chart, Group, Histogram, TracePlot
from leakbench.locations import Location
from leakbench.metrics import Metrics
from leakbench.record import Record
from leakbench.repository import Repository

__all__ = ["Claim", "Cost", "Finding", "Location", "Result", "Run", "RunWarning", "load_run"]

FORMAT = 1
RESULTS_FILE = "results.json"

Verdict = Literal["leak", "no-leak-found", "inconclusive", "skipped", "error"]
Kind = Literal["branch", "address", "latency", "timing", "power"]
# What probing saw leak: a value, two bits of one, a transition, or a pair of probes.
CauseKind = Literal["value", "bits", "transition", "pair"]
Study = Literal[
    "isochrony", "grouped", "chi2", "bivariate", "snr", "information", "cpa", "template"
]
# The studies that measure leakage. By default, no particular verdict is expected of them.
MEASURES = "snr", "information", "cpa", "template"
# What taint has shown beyond the calls that it made. docs/proofs.md defines these.
Proof = Literal["all-inputs", "all-secrets"]
# Two inputs, each a table of the arguments' bytes in hexadecimal.
Witness = list[dict[str, str]]
Channel = Literal["control", "address", "data", "power"]
Level = Literal["O0", "O1", "O2", "O3", "Os", "Oz"]
# The level that ctgrind and taint also try when none is named. Its leaks are warnings.
OTHER_LEVEL: Level = "Oz"


class Finding(Location):
    """Describes one leaking line. `stack` runs from the leaking instruction outwards."""

    kind: Kind
    detail: str = ""
    stack: list[Location] = []
    samples: int | None = None
    max_t: float | None = None
    instruction: str | None = None
    secrets: list[str] = []  # the arguments that the secret came from
    callers: list[Location] = []  # every call, at any depth, through which the secret got here
    public: dict[str, str] = {}  # the values of the varied public arguments in a call that leaks
    call: int | None = None  # which call of a series leaked, if it took earlier calls' static data
    accepted: str | None = None  # the reason that a baseline gives for accepting it
    address: int | None = None  # the instruction's address; also its key in the run's `excerpts`
    line_hash: str | None = None  # how GitHub's code scanning knows the line
    cycle: int | None = None  # the clock cycle of a Verilog design, from the start of a call
    # The other line of a pair that leaks together. Of a transition, it is the earlier one.
    partner: "Finding | None" = None
    element: str | None = None  # the part of the core that leaks, from leakbench/elements.py
    cause: CauseKind | None = None  # set by probing alone
    remedy: str | None = None  # if the check knows a better one than the usual one of the kind
    # Set by ctgrind and taint: whether two inputs were run, and were seen to differ here.
    confirmed: bool | None = None
    witness: Witness | None = None  # those two
    observed: list[str] = []  # what the instruction did with each of them

    @property
    def line_key(self) -> object:
        """Return what the findings of one kind on one line have in common."""
        return self.kind, self.file, self.line, self.function

    @classmethod
    def at(cls, place: Location, kind: Kind, **more: Any) -> "Finding":
        return cls(**place.model_dump(), kind=kind, **more)


class Declassification(Location):
    """Records a use of LB_DECLASSIFY, or a [[declassify]] table, that the check honoured."""

    reason: str


class Slot(NamedTuple):
    """Identifies one of a check's results on one build, by channel, order and subject."""

    channel: Channel | None = None
    order: int | None = None
    subject: str | None = None


def _flat_and_in_order(given: Any, validate: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
    """Validate metrics, keeping their order. Unknown keys are kept if their values are scalar."""
    valid = validate(given)
    if nested := [key for key, value in valid.items() if isinstance(value, list | dict)]:
        raise ValueError(f"`{nested[0]}` must be a number, a string, a boolean or null")
    return {key: valid[key] for key in given}


class Outcome(Record):
    """Holds a check's verdict and evidence for one build and one `Slot`."""

    channel: Channel | None = None
    order: int | None = None
    subject: str | None = None  # what a study observed, and against which value
    verdict: Verdict
    reason: str | None = None
    summary: str | None = None
    findings: list[Finding] = []
    metrics: Annotated[Metrics, WrapValidator(_flat_and_in_order)] = {}
    declassified: list[Declassification] = []
    never_executed: list[Location] = []
    assumptions: list[str] = []  # what the verdict took for granted, a sentence each
    # Set only with a leak: why the verdict would otherwise be inconclusive or an error.
    incomplete: str | None = None
    trace: TracePlot | None = None
    histogram: Histogram | None = None
    charts: list[Chart] = []
    groups: list[Group] = []
    recovered: list[int] = []  # the best guess at each element of a secret
    # Set only with no-leak-found: the smallest leak that would have been caught 19 times in 20.
    detectable: str | None = None
    proof: Proof | None = None  # set only with taint's no-leak-found, as the next two are
    proof_limit: str | None = None  # why there is no proof, or none for all inputs
    proof_required: bool = False
    refuted: list[Finding] = []  # what depends on a secret, and is shown to be the same for all

    @property
    def slot(self) -> Slot:
        return Slot(self.channel, self.order, self.subject)

    @property
    def text(self) -> str:
        """Return one sentence on the verdict: its reason, or else its summary or its name."""
        return self.reason or self.summary or self.verdict

    @property
    def shortfall(self) -> str | None:
        """Return why a verdict does not settle the question, if it does not."""
        if self.proof_required and self.verdict == "no-leak-found" and not self.proof:
            return f"A proof is required, and there is none: {self.proof_limit}."
        return self.incomplete

    def with_metrics(self, more: Mapping[str, object]) -> Self:
        """Return a copy that has these metrics too."""
        return self.model_copy(update={"metrics": {**self.metrics, **more}})


class Expected(Record):
    """Holds the manifest's expectation that applies to a result."""

    verdict: Literal["leak", "no-leak-found", "any"] = "no-leak-found"
    reason: str | None = None


class _BuildIdentity(Record):
    """Names the build that a record belongs to."""

    target: str
    platform: str
    compiler: str
    opt: str

    @property
    def build_key(self) -> tuple[str, str, str, str]:
        return self.target, self.platform, self.compiler, self.opt

    @cached_property
    def json_line(self) -> str:
        """Return its JSON, cached because results.json is rewritten after every check."""
        return self.as_json()


class Cell(_BuildIdentity):
    """Identifies one check of one build of one target."""

    check: str


class Result(Outcome, Cell):
    """Holds one entry of results.json: an outcome, and the build and check that gave it."""

    family: str | None = None
    variant: str | None = None
    control: bool = False  # whether the target is a positive control, which is meant to leak
    simulated: bool = False
    expected: Expected = Expected()
    command: list[str] = []  # reproduces this result, from the directory where the run began
    same_code_as: str | None = None  # the compiler and level whose verdict it shares, in a sweep

    @property
    def decided(self) -> bool:
        return self.verdict in ("leak", "no-leak-found")

    @property
    def unexpected(self) -> bool:
        return (
            self.decided
            and self.expected.verdict not in (self.verdict, "any")
            and not self.accepted
        )

    def witness_id(self, finding: Finding) -> str:
        """Return the name by which `leakbench replay` finds the witness of one of its findings."""
        named = json.dumps([self.build_key, self.check, finding.line_key, finding.witness])
        return hashlib.sha256(named.encode()).hexdigest()[:8]

    @property
    def accepted(self) -> bool:
        """Return whether it has findings, and a baseline accepts all of them."""
        return bool(self.findings) and all(finding.accepted for finding in self.findings)

    @property
    def settled(self) -> bool:
        """Return whether it is decided, and no passing verdict hides a `shortfall`."""
        passes = self.accepted or self.verdict == "no-leak-found"
        return self.decided and not (passes and self.shortfall)


class Cost(_BuildIdentity):
    """Holds the cost of a call with random secrets on an emulated core.

    `cycles` is the mean of the modelled cycle counts.
    """

    calls: int
    cycles: int
    fewest_cycles: int
    most_cycles: int
    instructions: int
    code_bytes: int
    table_bytes: int
    static_bytes: int
    stack_bytes: int


class Excerpt(_BuildIdentity):
    """Holds the code around the instruction at `address`, and the source around its `line`."""

    address: int
    line: int | None = None
    source: list[tuple[int, str]] = []  # number and text
    code: list[tuple[int, str, int | None]] = []  # address, text, and line if of the same file


class Claim(Record):
    """Holds a paper's claim and its status. `results` indexes the results that decided it."""

    paper: str
    title: str = ""  # the paper's
    place: str = ""  # where in the paper the claim is
    claim: str
    published: str = ""  # what the paper gives for it
    status: Literal["held", "refuted", "not-testable"]
    evidence: str
    results: list[int] = []


class BuildRecord(_BuildIdentity):
    """Records the compiler, flags and inputs from which one binary was made."""

    compiler_version: str
    flags: list[str]
    sha256: str
    manifest: str
    manifest_sha256: str
    directory: str = "."  # the manifest's directory, relative to where the command ran
    parameters: dict[str, int | float | str] = {}
    beside: dict[str, str] = {}  # hashes of the other inputs that decide a Verilog design's traces
    notes: list[
        str
    ] = []  # sentences on where the build is not what its manifest may lead one to think


class Stale(Location):
    """Describes a baseline's entry that matched no finding, though its checks ran."""

    baseline: str
    target: str
    kind: Kind
    reason: str

    @property
    def text(self) -> str:
        return (
            f"{self.baseline} accepts the {self.kind} finding of {self.target} in {self}, "
            "and this run has none."
        )


class RunWarning(Record):
    """Holds something that the reader of a run should know. It never changes the exit status."""

    kind: Literal["other-level", "left-out", "baseline", "declassify", "build"]
    text: str
    target: str | None = None
    findings: list[Finding] = []
    command: list[str] = []  # a command that reports these findings as a result

    def with_command(self, command: list[str]) -> Self:
        """Return a copy with another command, in its text too."""
        text = self.text.replace(shlex.join(self.command), shlex.join(command))
        return self.model_copy(update={"text": text, "command": command})


class Provenance(Record):
    """Holds the facts needed to repeat a run. `complete` is false until its last check ends."""

    campaign: str = ""
    seed: int = 0
    started: str = ""
    complete: bool = True
    machine: str = ""
    repository: Repository | None = None
    versions: dict[str, str] = {}
    settings: list[dict[str, Any]] = []
    builds: list[BuildRecord] = []
    report: dict[str, str] = {}  # the campaign's [report] table


class Run(Record):
    """Holds the whole of a results.json."""

    format: Literal[1] = 1
    provenance: Provenance = Provenance()
    costs: list[Cost] = []
    stale: list[Stale] = []
    warnings: list[RunWarning] = []
    claims: list[Claim] = []
    excerpts: list[Excerpt] = []
    results: list[Result]

    @property
    def exit_status(self) -> int:
        """Return 1 if a verdict is unexpected, else 3 if one is missing, else 0."""
        if any(result.unexpected for result in self.results):
            return 1
        whole = self.provenance.complete and all(result.settled for result in self.results)
        return 0 if whole else 3

    def save(self, directory: Path) -> None:
        """Write results.json with one result per line.

        The file is replaced atomically, so a kill leaves either the old one or the new.
        """
        lists = {
            "costs": [cost.json_line for cost in self.costs],
            "stale": [entry.as_json() for entry in self.stale],
            "warnings": [warning.as_json() for warning in self.warnings],
            "claims": [claim.as_json() for claim in self.claims],
            "excerpts": [excerpt.json_line for excerpt in self.excerpts],
            "results": [result.json_line for result in self.results],
        }
        parts = [f'"format": {self.format}', f'"provenance": {self.provenance.as_json()}']
        parts += [f'"{key}": [\n' + ",\n".join(lines) + "\n]" for key, lines in lists.items()]
        draft = directory / f"{RESULTS_FILE}.part"
        # A byte of a path that is not UTF-8 becomes an escape, which load_run reads back.
        text = "{" + ",\n".join(parts) + "}\n"
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        draft.replace(directory / RESULTS_FILE)


def load_run(path: str | Path) -> Run:
    """Read a results.json, or the one in the directory `path`."""
    file = Path(path) / RESULTS_FILE if Path(path).is_dir() else Path(path)
    try:
        data = json.loads(file.read_bytes())
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{file}: not JSON: {error}") from None
    found = data.get("format") if isinstance(data, dict) else None
    if found != FORMAT:
        raise InputError(
            f"{file}: its format is {found}, and this leakbench reads results of format {FORMAT}"
        )
    try:
        return Run.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{file}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, such as "1 line" or "1,200 lines"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
