"""Write a kernel and its manifest as a user would, and put them through leakbench."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from leakbench.campaigns import make_campaign, run_campaign
from leakbench.simulator.emulator import Emulator
from leakbench.targets import load_target
from leakbench.targets.host.program import HostProgram
from leakbench.targets.inputs import Inputs, cases_of
from leakbench.targets.platforms import PLATFORMS
from leakbench.targets.toolchain.build import Builder, Capability
from leakbench.targets.toolchain.compilers import find_compiler

ROOT = Path(__file__).resolve().parent.parent
ARM_GCC = "arm-none-eabi-gcc"
AARCH64_GCC = "aarch64-linux-gnu-gcc"
RISCV_GCC = "riscv64-unknown-elf-gcc"
CORES = [name for name, platform in PLATFORMS.items() if Capability.EMULATION in platform.offers]
PROCESSORS = ["host", *CORES]
_SHARED = Builder()
CLEAN = "no-leak-found"
# On the first line, so that a kernel's lines keep their numbers.
PRELUDE = "#include <stdint.h>\n"


def arg(name, role, type="u32", count=None, **more):
    return {"name": name, "role": role, "type": type, **({"count": count} if count else {}), **more}


KEY = arg("key", "secret", count=4)
OUT = arg("out", "output", count=4)


def toml_value(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{k} = {toml_value(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(toml_value, value)) + "]"
    return json.dumps(value)


def thumb(body):
    """Return an assembly file that defines f."""
    return f".syntax unified\n.thumb\n.text\n.global f\n.type f, %function\nf:\n{body}\n"


def assembly(platform, body):
    """The same, for any core: in A32 on the Cortex-A9."""
    if platform in ("aarch64", "rv32", "rv64"):
        arch = ".arch armv8.2-a+crypto+sha3\n" if platform == "aarch64" else ""
        return f"{arch}.text\n.global f\n.type f, @function\nf:\n{body}\n"
    return thumb(body).replace(".thumb", ".arm") if platform == "cortex-a9" else thumb(body)


def runs_on(target, platform):
    return PLATFORMS[platform].runs(target)


def gcc_for(platform):
    return PLATFORMS[platform].usual_gcc


def built(target, platform, cc="zig", opt="O2", **parameters):
    # No test changes a built-in target's sources, so what they share is compiled once.
    builder = _SHARED if isinstance(target, str) else Builder()
    manifest = load_target(target, parameters=parameters)
    return builder.build(manifest, PLATFORMS[platform], find_compiler(cc), opt)


def runner(target, platform, cc="zig", opt="O2", **parameters):
    """Return something with `inputs`, and `call` to run frames on a platform."""
    made = built(target, platform, cc, opt, **parameters)
    inputs = Inputs(made.manifest, made.platform.pointer_size, 0, cases_of(made.manifest)[0])
    return (HostProgram if platform == "host" else Emulator)(made, inputs)


def command(*arguments, cwd, env=None):
    program = Path(sys.executable).with_name("leakbench")
    done = subprocess.run(
        [program, *map(str, arguments)], cwd=cwd, env=env, capture_output=True, text=True
    )
    assert "Traceback" not in done.stdout + done.stderr
    return done


@contextmanager
def ctrl_c_interrupts():
    """Let SIGINT raise KeyboardInterrupt, even in a background job, which ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def sources(result, kind=None):
    return {finding.source for finding in result.findings if kind in (None, finding.kind)}


@dataclass
class Workshop:
    path: Path
    numbers: object

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
        return file

    def target(self, code, args=(KEY, OUT), suffix=".c", **keys):
        stem = f"kernel{next(self.numbers)}"
        self.write(stem + suffix, PRELUDE + code if suffix == ".c" else code)
        table = {"name": stem, "function": "f", "sources": [stem + suffix], "args": list(args)}
        if suffix != ".c":
            table["platforms"] = ["cortex-m4"]
        return self._manifest(stem, table | keys)

    def extended(self, name, **keys):
        """Write a manifest that changes some keys of a built-in one."""
        stem = f"extended{next(self.numbers)}"
        return self._manifest(stem, {"extends": str(load_target(name).path), **keys})

    def _manifest(self, stem, table):
        lines = (f"{key} = {toml_value(value)}\n" for key, value in table.items())
        return self.write(f"{stem}.toml", "".join(lines))

    def assembled(self, platform, body, args, cc="zig", **keys):
        """Return an emulator of a function in assembly, whose lines may end in semicolons."""
        text = assembly(platform, body.replace(";", "\n"))
        return runner(
            self.target(text, args, suffix=".S", platforms=[platform], **keys), platform, cc
        )

    def run(self, *targets, jobs=None, **settings):
        """Unless it sweeps, a run names O2, which spares it the further check at Oz."""
        settings = settings if settings.get("sweep") else {"opts": ["O2"], **settings}
        return run_campaign(make_campaign(targets, **settings), self.path / "out", jobs)

    def one(self, check, target, **settings):
        (result,) = self.run(target, checks=[check], **settings).results
        return result

    def tvla(self, target, **settings):
        """Return the results by channel."""
        run = self.run(target, checks=["tvla"], **settings)
        return {result.channel: result for result in run.results}
