"""The ctgrind check, on leaky kernels and their clean twins."""

import pytest
from support import CLEAN, KEY, OUT, arg, sources

from leakbench.ctcheck.memcheck import read_errors

HEAD = "void f(const uint32_t *key, volatile uint32_t *out)"
both_compilers = pytest.mark.parametrize("cc", ["zig", "gcc"])


@both_compilers
def test_branches_and_addresses_are_found_with_their_stacks(shop, cc):
    code = """
    static inline void mark(volatile uint32_t *out, uint32_t at) {
        out[at & 3] = 1;
    }
    void f(const uint32_t *key, volatile uint32_t *out) {
        if (key[0] == 0x12345678)
            out[0] = 2;
        mark(out, key[1]);
    }"""
    result = shop.one("ctgrind", shop.target(code), compilers=[cc])
    assert (result.verdict, result.simulated) == ("leak", False)
    assert [(f.kind, f.function, f.file, f.line) for f in result.findings] == [
        ("branch", "f", "kernel0.c", 7),
        ("address", "mark", "kernel0.c", 4),
    ]
    assert [(place.function, place.line) for place in result.findings[1].stack] == [
        ("mark", 4),
        ("f", 9),
    ]


@both_compilers
def test_branches_and_addresses_on_other_arguments_are_not(shop, cc):
    code = """void f(const uint32_t *key, volatile uint32_t *out, uint32_t open, uint32_t coin) {
        if (open & 1) out[0] = key[0];
        out[coin & 3] = key[1] * key[2];
    }"""
    target = shop.target(code, [KEY, OUT, arg("open", "public"), arg("coin", "random")])
    result = shop.one("ctgrind", target, compilers=[cc])
    assert (result.verdict, result.findings) == (CLEAN, [])
    assert f"No leak found in {result.metrics['calls']} calls" in result.summary


def test_a_secret_passed_by_value(shop):
    code = "void f(uint64_t key, volatile uint32_t *out) { if (key >> 63) out[0] = 1; }"
    assert (
        shop.one("ctgrind", shop.target(code, [arg("key", "secret", "u64"), OUT])).verdict == "leak"
    )


def test_a_leak_in_the_c_library_is_pinned_on_the_users_code(shop):
    code = "#include <string.h>\nint f(void *a, void *b, size_t n) {\n return memcmp(a, b, n);\n}"
    result = shop.one(
        "ctgrind", shop.target(code, [KEY, OUT, arg("n", "public", "usize", fixed=16)])
    )
    assert {(f.function, f.file, f.line) for f in result.findings} == {("f", "kernel0.c", 4)}


@both_compilers
@pytest.mark.parametrize(
    ("other", "verdict"), [("", CLEAN), ("if (key[1] & 1) out[1] = 1;", "leak")]
)
def test_declassifying_frees_that_value_alone(shop, cc, other, verdict):
    code = f"""#include <leakbench.h>
    {HEAD} {{
        uint32_t accepted = key[0] & 1;
        LB_DECLASSIFY(accepted, "a <b>rejection</b> is public");
        if (accepted) out[0] = 1;
        {other}
    }}"""
    run = shop.run(shop.target(code), checks=["ctgrind", "tvla"], compilers=[cc, "zig"])
    result = run.results[0]
    assert (result.verdict, sources(result)) == (verdict, {other} - {""})
    (note,) = result.declassified
    assert (note.function, note.file, note.line) == ("f", "kernel0.c", 5)
    assert note.reason == "a <b>rejection</b> is public"
    assert "a &lt;b&gt;rejection&lt;/b&gt; is public" in (shop.path / "out/report.html").read_text()
    assert {r.verdict for r in run.results if r.channel == "address"} == {"leak"}


def test_uninitialised_memory_is_an_error_and_not_a_leak(shop):
    code = HEAD + "{\n volatile int unset;\n if (unset) out[1] = 1;\n out[0] = key[0];\n}"
    result = shop.one("ctgrind", shop.target(code))
    assert result.verdict == "error"
    assert "uninitialised" in result.reason
    assert "kernel0.c:4" in result.reason


def test_a_users_valgrind_options_cannot_hide_a_leak(shop, monkeypatch):
    monkeypatch.setenv("VALGRIND_OPTS", "--undef-value-errors=no")
    assert shop.one("ctgrind", shop.target(HEAD + "{ out[key[0] & 3] = 1; }")).verdict == "leak"


def test_without_valgrind_it_is_skipped(shop, monkeypatch):
    monkeypatch.setattr("leakbench.ctcheck.ctgrind.shutil.which", lambda name: None)
    run = shop.run("cdt-full-scan", checks=["ctgrind"])
    assert (run.results[0].verdict, run.exit_status) == ("skipped", 3)
    assert "apt install valgrind" in run.results[0].reason


@pytest.mark.parametrize(
    "script",
    ["echo giving up >&2; exit 1", 'while [ "$1" != "${1#--}" ]; do shift; done; exec "$@"'],
)
def test_a_valgrind_that_checks_nothing_is_an_error(shop, monkeypatch, script):
    shop.write("bin/valgrind", f"#!/bin/sh\n{script}\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(shop.path / "bin"), prepend=":")
    assert shop.one("ctgrind", "cdt-full-scan").verdict == "error"


@pytest.mark.parametrize("end", [b"<error><ki", b"</valgrindoutput>"])
def test_a_report_that_is_cut_short_keeps_its_errors_and_is_not_whole(end):
    errors, whole = read_errors(b"<valgrindoutput><error><kind>UninitValue</kind></error>" + end)
    assert ([error.kind for error in errors], whole) == (["UninitValue"], False)


def test_a_flood_of_errors_leaves_out_only_the_calls_that_reach_no_new_code(shop):
    code = """volatile uint32_t table[256];
    void f(uint32_t *key, uint32_t *out)
    {
        for (int i = 0; i < TURNS; i++) { *out += table[key[0] & 255]; }
        if ((key[1] & 3) == 1) {
            out[1] = table[key[2] & 255];
        }
    }"""
    few, flood = (
        shop.one("ctgrind", shop.target(code, defines={"TURNS": n})) for n in (9, 250_000)
    )
    assert sources(flood) == sources(few)
    assert len(sources(few)) == 3
    assert flood.metrics["calls"] <= 2 < few.metrics["calls"]
