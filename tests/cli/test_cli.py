import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import CORES, KEY, OUT, command

LEAKY = (
    "void f(const uint32_t *key, volatile uint32_t *out) {\n out[key[0] & 3] = 1; /* \x1b[2J */\n}"
)


def test_list(tmp_path):
    listed = json.loads(command("list", "--json", cwd=tmp_path).stdout)
    platforms = ["host", *CORES]
    assert {
        "name": "ntt-masked",
        "family": "ntt",
        "variant": "masked",
        "platforms": platforms,
        "parameters": {},
    } in listed
    assert "cdt-full-scan" in command("list", cwd=tmp_path).stdout


def test_check_writes_results_in_the_fixed_format(shop):
    target = shop.target(LEAKY, [KEY | {"fixed": 0}, OUT], name="[bold]mine[/x]")
    options = "--checks tvla --channel power,address --order 1 --order 2 --traces 500 --seed 7"
    done = command("check", target.name, *options.split(), "--out", "here", cwd=shop.path)
    assert done.returncode == 1
    assert "[bold]mine[/x]" in done.stdout
    assert "f (kernel0.c:3)  out[key[0] & 3] = 1;" in done.stdout
    assert "\x1b" not in done.stdout
    assert str(shop.path / "here/report.html") in done.stdout

    stored = json.loads((shop.path / "here/results.json").read_text(), parse_constant=pytest.fail)
    assert (stored["format"], stored["provenance"]["seed"]) == (1, 7)
    first = stored["results"][0]
    identity = {"target": "[bold]mine[/x]", "platform": "cortex-m4", "compiler": "zig", "opt": "O2"}
    assert (
        first.items()
        >= (identity | {"check": "tvla", "channel": "power", "order": 1, "verdict": "leak"}).items()
    )
    assert (
        first["findings"][0].items()
        >= {"kind": "power", "function": "f", "file": "kernel0.c", "line": 3}.items()
    )
    assert first["metrics"].keys() >= {"traces", "samples", "max_t", "at_sample", "threshold"}
    assert (len(stored["results"]), first["metrics"]["traces"]) == (4, 500)

    page = shop.path / "here/report.html"
    drawn = page.read_bytes()
    page.unlink()
    (shop.path / "kernel0.c").unlink()  # the report needs the stored results alone
    assert command("report", "here", cwd=shop.path).returncode == 0
    assert page.read_bytes() == drawn


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("check", "Missing argument"),
        ("check ntt", "neither a manifest nor a built-in"),
        ("check ntt-sams2 --order 4", "less than or equal to 3"),
        ("check ntt-sams2 --order x", "`orders[0]` is 'x'"),
        ("check ntt-sams2 --checks ctgrind --platform cortex-m4", ": ctgrind runs on host. "),
        ("check ntt-sams2 --platform z80", "use one of host, cortex-m0"),
        ("check ntt-sams2 --cc false", "not a gcc or clang"),
        ("check ntt-sams2 --jobs 0", "give 1 to"),
        ("check ntt-sams2 --out file", "cannot make the directory"),
        ("run demo --seed -1", "`seed` is -1"),
        ("run dem", "did you mean `demo`"),
        ("report .", "results.json: No such file"),
        ("report file", "its format is 2"),
    ],
)
def test_bad_usage(shop, arguments, message):
    shop.write("file", '{"format": 2}')
    done = command(*arguments.split(), cwd=shop.path)
    assert done.returncode == 2
    assert message in done.stderr


def test_a_compile_error_shows_the_compilers_words(shop):
    done = command("check", shop.target("void f(void) { missing = 1; }"), cwd=shop.path)
    assert done.returncode == 3
    assert done.stdout.count("use of undeclared identifier 'missing'") == 1


def test_a_terminal_without_unicode(shop):
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = command("check", shop.target("{", name="Zoë"), cwd=shop.path, env=environment)
    assert (done.returncode, "Zo\\xeb" in done.stdout) == (3, True)


def test_a_terminal_gets_progress_bars_and_ctrl_c_stops_the_run(tmp_path):
    ours, theirs = pty.openpty()
    program = Path(sys.executable).with_name("leakbench")
    arguments = [
        program,
        "check",
        "cdt-full-scan",
        "--checks",
        "ctgrind,tvla",
        "--traces",
        "9999999",
    ]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    process = subprocess.Popen(
        arguments,
        cwd=tmp_path,
        stderr=theirs,
        env=environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(theirs)
    try:
        seen = b""
        while seen.count(b"tvla cdt-full-scan") < 3:
            seen += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        while b"Interrupted" not in seen:
            seen += os.read(ours, 4096)
        assert process.wait(60) == 130
    finally:
        process.kill()
        os.close(ours)
    assert "━".encode() in seen
    stored = json.loads((tmp_path / "leakbench-out/check/results.json").read_text())
    assert [result["check"] for result in stored["results"]] == ["ctgrind"]


def test_help_imports_nothing_heavy():
    probe = "import sys, leakbench.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", probe], text=True).split()
    assert not {"numpy", "scipy", "pydantic", "unicorn", "jinja2"} & set(loaded)


def test_cflags_find_the_headers(shop):
    shop.write(
        "k.c",
        '#include <leakbench.h>\n#include <dudect.h>\nvoid f(int x) { LB_DECLASSIFY(x, "why"); }',
    )
    flags = command("cflags", cwd=shop.path).stdout.split()
    assert (
        subprocess.run(["cc", *flags, "-Wall", "-Werror", "-c", "k.c"], cwd=shop.path).returncode
        == 0
    )
