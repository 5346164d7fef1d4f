"""Defines and validates a manifest, which describes the function under test to every check."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AliasChoices,
    Field,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from leakbench.results import MEASURES, Cell, Channel, Expected, Level, Study
from leakbench.settings import CheckName, Order, Value
from leakbench.targets.manifests.arguments import (
    MAX_ARGUMENT_BYTES,
    MAX_CASES,
    Argument,
    Number,
    TypeName,
    dtype_of,
    limits_of,
)
from leakbench.targets.manifests.build_keys import IDENTIFIER, BuildKeys
from leakbench.targets.manifests.declassify import MAX_DECLASSIFY, Declassify
from leakbench.targets.manifests.held_files import with_file_read
from leakbench.targets.manifests.inheritance import read_extended
from leakbench.targets.manifests.languages import Language, language_of
from leakbench.targets.manifests.parameters import apply_parameters
from leakbench.targets.manifests.paths import located
from leakbench.targets.manifests.rng import MAX_RNGS, RANDOMBYTES, Rng, Role
from leakbench.targets.manifests.simpleserial import SimpleSerial
from leakbench.targets.manifests.wiring import Wiring
from leakbench.tomlfile import BadKeyError, Choices, Many, Name, Table, one_of, parse

MAX_ARGUMENTS = 32
MAX_INSTRUCTIONS = 2_000_000_000  # of one emulated call, unless the manifest says otherwise
# The names of the inputs that the harness adds to the function's arguments.
CLASS, SEED, MASKS = "(class)", "(seed)", "(masks)"
MAX_SLOTS = MAX_ARGUMENTS + 3  # lb_plan.h has room for these and the return value

# `register_platform` fills this in, as the package `targets` is imported.
PLATFORM_NAMES: list[str] = []
PlatformName = Annotated[str, one_of(PLATFORM_NAMES)]
_ONLY_FOR_C = {
    *(
        "header",
        "cflags",
        "ldflags",
        "compile_commands",
        "platform",
        "features",
        "default_features",
        "stack",
        "fpu",
    ),
    *("returns", "prepare", "randombytes", "rng", "window", "declassify", "max_instructions"),
}
_QUALIFIED_NAME = f"(::)?{IDENTIFIER}(::{IDENTIFIER})*"


class Expectation(Table):
    """Holds an `[[expect]]` table: the verdict that the matching results should have, and why.

    A condition that is left out matches everything.
    """

    verdict: Literal["leak", "no-leak-found", "any"] = Field(description='verdict = "leak"')
    reason: Annotated[str, Field(min_length=1, description='why, as reason = "…"')]
    check: Choices[CheckName] | None = None
    channel: Choices[Channel] | None = None
    order: Choices[Order] | None = None
    platform: Choices[PlatformName] | None = None
    compiler: Choices[str] | None = None
    opt: Choices[Level] | None = Field(None, validation_alias=AliasChoices("opt", "level"))

    @property
    def conditions(self) -> dict[str, list[Any]]:
        return self.model_dump(exclude={"verdict", "reason"}, exclude_none=True)


class Manifest(BuildKeys):
    """Describes one function or design under test. docs/manifest.md gives each key's meaning."""

    name: Name = Field(description='a name, such as name = "my-ntt"')
    function: str = Field(description='the C function to test, such as function = "ntt"')
    args: list[Argument] = Field(description="an [[args]] table for each argument, in order")
    header: str | None = None
    compile_commands: str | None = None
    features: Many[Annotated[str, Field(pattern=r"^\w[\w./+-]*$")]] = Field(default=[])
    default_features: bool = True
    platform: dict[PlatformName, BuildKeys] = Field(default={})
    platforms: Choices[PlatformName] | None = None
    stack: Annotated[int, Field(ge=0, le=16 << 20)] = 256 << 10
    max_instructions: Annotated[int, Field(ge=1, le=10**13)] = MAX_INSTRUCTIONS
    fpu: bool = False
    returns: TypeName | None = None
    expect_return: Number | None = None
    prepare: str | None = None
    prepare_on: Literal["platform", "host"] = "platform"
    prepare_masks: Annotated[int, Field(ge=1, le=1 << 20)] | None = None
    randombytes: Role | None = None
    randombytes_size: Literal["usize", "u64"] = "usize"
    rng: Many[Rng] = Field(default=[], max_length=MAX_RNGS)
    declassify: Many[Declassify] = Field(default=[], max_length=MAX_DECLASSIFY)
    window: str | None = None
    window_call: Annotated[int, Field(ge=1, lt=2**32)] = 1
    rtl: Wiring | None = None
    simpleserial: SimpleSerial | None = None
    parameters: dict[str, Value] = Field(default={})
    tables: str | None = None
    family: Name | None = None
    variant: Name | None = None
    control: bool | None = None
    expect: list[Expectation] = Field(default=[])

    _path: Path = PrivateAttr()
    _extended: list[Path] = PrivateAttr(default=[])

    @property
    def is_control(self) -> bool:
        """Return whether this is a positive control, as it is by default if masks are zero."""
        return any(arg.zero_masks for arg in self.args) if self.control is None else self.control

    @property
    def own_platform(self) -> str | None:
        """Return the usual platform of a target that is not compiled for a core or the host."""
        return "rtl" if self.rtl else "simpleserial" if self.simpleserial else None

    @property
    def path(self) -> Path:
        return self._path

    @property
    def files(self) -> list[Path]:
        """Return the manifest's file, those that it extends, and those that hold its values."""
        held = (self.resolve(name) for argument in self.args for name in argument.file or ())
        return [self._path, *self._extended, *held]

    def on(self, *platforms: str) -> Self:
        """Return the manifest with the `[platform.NAME]` tables of these platforms added to it."""
        tables = [self.platform[name] for name in platforms if name in self.platform]
        added = {
            key: [item for table in (self, *tables) for item in getattr(table, key)]
            for key in BuildKeys.model_fields
        }
        return self.model_copy(update={**added, "platform": {}}) if self.platform else self

    @property
    def directory(self) -> Path:
        return self._path.parent

    def resolve(self, path: str) -> Path:
        """Return the absolute form of a path that is relative to the manifest."""
        return (self.directory / path).resolve()

    @property
    def header_path(self) -> Path | None:
        """Return the path of `header`, beside the manifest or else in an include directory."""
        folders = [".", *self.include_dirs] if self.header else []
        places = (located(self.directory / folder / str(self.header)) for folder in folders)
        return next((place for place in places if place.is_file()), None)

    @property
    def rngs(self) -> list[Rng]:
        """Return the sources of random numbers that leakbench supplies, `randombytes` first."""
        if not self.randombytes:
            return self.rng
        args = ["buffer", "length" if self.randombytes_size == "usize" else "length64"]
        keys = {"role": self.randombytes, "function": RANDOMBYTES, "args": args, "returns": 0}
        return [Rng.model_validate(keys), *self.rng]

    @property
    def uses_registers(self) -> bool:
        """Return whether it reads random numbers from a register, which only an emulator has."""
        return any(rng.address is not None for rng in self.rng)

    @property
    def slots(self) -> list[Argument]:
        """Return the arguments, then the inputs that the harness adds.

        Those are the state of each of the `rngs`, and the class, seed and masks that `prepare` is
        given.
        """
        more = [Argument(name=rng.name, role=rng.role, type="u32", count=4) for rng in self.rngs]
        if self.prepare:
            by_class: dict[str, Any] = {"role": "public", "vary": "by-class"}
            more.append(Argument(name=CLASS, type="i32", range=[1, 1], fixed=0, **by_class))
            more.append(Argument(name=SEED, type="u64", count=2, **by_class))
        if self.prepare_masks:
            more.append(Argument(name=MASKS, role="random", type="u8", count=self.prepare_masks))
        return [*self.args, *more]

    @property
    def secrets(self) -> list[Argument]:
        return [argument for argument in self.slots if argument.role == "secret"]

    @property
    def varied(self) -> list[Argument]:
        """Return the inputs that are held in the fixed class and drawn in the random class."""
        return [argument for argument in self.slots if argument.variation == "by-class"]

    @property
    def tested(self) -> list[str]:
        """Return the names of the inputs that the function must read for a test to be valid.

        If it never reads one, a comparison of the fixed and the random class says nothing of it.
        """
        return [
            a.name
            for a in self.slots
            if (a in self.secrets or a in self.varied) and a.name not in (CLASS, SEED)
        ]

    def sources_in(self, *languages: Language) -> list[Path]:
        """Return the path of each source in one of these languages, once."""
        named = (name for name in self.sources if language_of(name) in languages)
        return [*dict.fromkeys(located(self.directory / name) for name in named)]

    @property
    def prebuilt(self) -> list[Path]:
        return self.sources_in("prebuilt")

    @property
    def firmware(self) -> Path | None:
        """Return the prebuilt .elf that holds the function, or None if leakbench links it."""
        return next((path for path in self.prebuilt if path.suffix == ".elf"), None)

    @property
    def is_compiled(self) -> bool:
        """Return whether anything is compiled, so that the compiler and the level matter."""
        return {*map(language_of, self.sources)} != {"prebuilt"}

    @property
    def is_all_rust(self) -> bool:
        """Return whether only Rust is compiled, so that the C compiler does not matter."""
        others = self.header or self.sources_in("c", "c++", "assembly")
        return bool(self.sources_in("rust")) and not others

    @property
    def only_secrets_vary(self) -> bool:
        """Return whether every call of the fixed class has the same inputs."""
        return not any(argument.is_fresh for argument in self.slots)

    def allows(self, platform: str) -> bool:
        """Return whether the key `platforms` names this platform, or is not given."""
        return self.platforms is None or platform in self.platforms

    def expected(self, cell: Cell, channel: Channel | None, order: int | None) -> Expected:
        """Return the verdict that is expected of a result, and the reason.

        Of the expectations that match, the one with the most conditions applies, and of equals the
        last. A study asks another question than the checks, so an expectation must name it.
        """
        studied = cell.check in get_args(Study)
        facts = cell.model_dump() | {"channel": channel, "order": order}
        matching = [
            expectation
            for expectation in reversed(self.expect)
            if expectation.check or not studied
            if all(facts[key] in allowed for key, allowed in expectation.conditions.items())
        ]
        if not matching:
            return Expected(verdict="any") if cell.check in MEASURES else Expected()
        best = max(matching, key=lambda expectation: len(expectation.conditions))
        return Expected(verdict=best.verdict, reason=best.reason)

    @model_validator(mode="before")
    @classmethod
    def _name_the_function(cls, keys: Any) -> Any:
        """Let a firmware's function go by the manifest's name, since nothing looks it up."""
        is_firmware = isinstance(keys, dict) and "simpleserial" in keys
        return {"function": keys.get("name", "")} | keys if is_firmware else keys

    @field_validator("args")
    @classmethod
    def _read_files(cls, args: list[Argument], info: ValidationInfo) -> list[Argument]:
        if not isinstance(info.context, Path):
            return args
        read = []
        for i, argument in enumerate(args[: MAX_ARGUMENTS + 1]):
            try:
                read.append(with_file_read(argument, info.context.parent))
            except BadKeyError as error:
                raise BadKeyError(i, f"its `{error.key}`: {error}") from None
        return read

    @model_validator(mode="after")
    def _check(self, info: ValidationInfo) -> Self:
        if not isinstance(info.context, Path):
            return self  # already loaded, and now placed in another model
        self._path = info.context
        if self.simpleserial:
            self._check_arguments()
            self._check_firmware(self.simpleserial)
            return self
        self._check_language()
        self._check_text()
        self._check_files()
        self._check_supplied()
        self._check_arguments()
        self._check_return()
        return self

    def _check_firmware(self, table: SimpleSerial) -> None:
        of_builds = {*_ONLY_FOR_C, *BuildKeys.model_fields, "rtl", "tables", "expect_return"}
        if clash := self.model_fields_set & of_builds:
            raise BadKeyError(min(clash), "leakbench builds nothing for [simpleserial]: remove it")
        if table.hex and not self.resolve(table.hex).is_file():
            raise BadKeyError("simpleserial.hex", f"{self.resolve(table.hex)} is no file")
        table.check_against(self.args)

    def _check_language(self) -> None:
        verilog = [language_of(name) == "verilog" for name in self.sources]
        if not self.rtl:
            if any(verilog):
                raise BadKeyError("rtl", "Verilog needs an [rtl] table, to name its signals")
            return
        if not (verilog and all(verilog)):
            raise BadKeyError("sources", "with an [rtl] table, list .v or .sv files, and no others")
        if clash := self.model_fields_set & _ONLY_FOR_C:
            raise BadKeyError(min(clash), "it is for C, and not for a design: remove it")
        for i, argument in enumerate(self.args):
            for key in ("ctype", "inout", "interleave"):
                if getattr(argument, key):
                    raise BadKeyError(f"args[{i}].{key}", "a port has none: remove it")

    def _check_text(self) -> None:
        for key, name in (
            ("function", self.function),
            ("window", self.window),
            ("prepare", self.prepare),
        ):
            if name is not None and not re.fullmatch(
                IDENTIFIER if self.rtl else _QUALIFIED_NAME, name
            ):
                raise BadKeyError(key, f"{name!r} is no C name: give the name alone")
        if self.window_call > 1 and not self.window:
            raise BadKeyError("window_call", "it counts the calls of a `window`: name one")
        for key in ("header", "compile_commands"):
            if "\0" in (getattr(self, key) or ""):
                raise BadKeyError(key, "it holds a NUL character: remove it")

    def _check_files(self) -> None:
        every = self.on(*self.platform)
        if not (every.sources or self.header or every.ldflags):
            raise BadKeyError("sources", 'nothing to build: add sources = ["file.c"]')
        for each in (self, *map(self.on, self.platform)):
            supplied = any(rng.function for rng in self.rngs)
            if each.firmware and (each.sources[1:] or self.header or supplied):
                raise BadKeyError(
                    "sources",
                    "a .elf is already linked: give no other source, `header`, `randombytes` or "
                    "`rng` function",
                )
            if each.sources_in("rust")[1:]:
                raise BadKeyError("sources", "list one .rs file or Cargo.toml: it brings the rest")
        if (self.features or not self.default_features) and not every.sources_in("rust"):
            key = "features" if self.features else "default_features"
            raise BadKeyError(key, "they are a Rust crate's: list one, or use `defines`")
        if self.header and not every.header_path:
            raise BadKeyError(
                "header", f"{self.header} is not beside the manifest: add its `include_dirs`"
            )
        if self.compile_commands and not self.resolve(self.compile_commands).is_file():
            raise BadKeyError(
                "compile_commands",
                f"{self.resolve(self.compile_commands)} is no file: have the project's build write "
                "it, as with `cmake -DCMAKE_EXPORT_COMPILE_COMMANDS=ON` or `bear -- make`",
            )

    def _check_supplied(self) -> None:
        """Check the keys of `prepare` and of the random numbers against one another."""
        if self.prepare_masks and not self.prepare:
            raise BadKeyError("prepare_masks", "they are given to a `prepare` function: name one")
        if self.prepare_on == "host":
            if not self.prepare:
                raise BadKeyError("prepare_on", "it says where `prepare` runs: name that function")
            if not self.allows("host") or self.uses_registers:
                raise BadKeyError(
                    "prepare_on",
                    "it needs a host build, so `platforms` must allow the host, and no `rng` may "
                    "be a register. Sources for a core alone go in [platform.NAME]",
                )
        names = [rng.name for rng in self.rngs]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise BadKeyError("rng", f"{repeated[0]} is supplied twice: remove one")

    def _check_arguments(self) -> None:
        if not self.secrets:
            raise BadKeyError("args", 'nothing can leak: give one argument role = "secret"')
        most = min(MAX_ARGUMENTS, MAX_SLOTS - len(self.slots) + len(self.args))
        if len(self.args) > most:
            raise BadKeyError("args", f"the limit is {most}: test a wrapper with fewer")
        names = ["return", *(slot.name for slot in self.slots[len(self.args) :])]
        size, cases = 0, 1
        for i, argument in enumerate(self.args):
            if argument.name in names:
                raise BadKeyError(f"args[{i}].name", f"{argument.name!r} is taken: choose another")
            names.append(argument.name)
            if argument.ctype and not self.header:
                raise BadKeyError(f"args[{i}].ctype", "name the `header` that defines this type")
            size += argument.elements * dtype_of(argument.type, 8).itemsize
            if size > MAX_ARGUMENT_BYTES:
                raise BadKeyError(
                    f"args[{i}].count",
                    f"the arguments pass the limit of {MAX_ARGUMENT_BYTES >> 20} MiB: lower it",
                )
            cases *= len(argument.held_values) or 1
            if cases > MAX_CASES:
                raise BadKeyError(
                    f"args[{i}].fixed_values",
                    f"the arguments' values combine in more than {MAX_CASES} ways: give fewer",
                )

    def _check_return(self) -> None:
        if self.expect_return is None:
            return
        if not self.returns:
            raise BadKeyError("expect_return", 'its type is missing: add, say, returns = "i32"')
        low, high = limits_of(self.returns)
        right_kind = self.returns[0] == "f" or isinstance(self.expect_return, int)
        if not (right_kind and low <= self.expect_return <= high):
            raise BadKeyError("expect_return", f"it does not fit {self.returns}: change either")


def load_manifest(path: Path, parameters: Mapping[str, Value] | None = None) -> Manifest:
    """Read and validate a manifest. `parameters` overrides those parameters that it declares."""
    keys, extended = read_extended(path)
    source = f"{path} (with {', '.join(each.name for each in extended)})" if extended else str(path)
    data = apply_parameters(keys, parameters or {}, source)
    manifest = parse(Manifest, data, source, context=path.resolve())
    manifest._extended = extended
    return manifest
