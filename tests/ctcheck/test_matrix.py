"""Leaks that appear only with some compilers, levels or cores, each with a clean twin."""

import pytest
from support import ARM_GCC, CLEAN, KEY, OUT, arg, sources

FOLLOWERS = ["ctgrind", "taint"]
HEAD = "void f(const uint32_t *key, volatile uint32_t *out)"


def leaking(shop, target, **settings):
    """Return the cells with a leak, and the kinds and lines found in them."""
    results = shop.run(target, checks=FOLLOWERS, **settings).results
    assert all(result.decided for result in results), [result.text for result in results]
    cells = {(r.platform, r.compiler, r.opt) for r in results if r.verdict == "leak"}
    return cells, {(f.kind, f.file, f.line) for result in results for f in result.findings}


EXPAND = """
void f(const uint8_t *message, int16_t *poly) {{
    for (unsigned i = 0; i < 32; i++) {{
        for (unsigned j = 0; j < 8; j++) {{
            int16_t mask = -(int16_t)((message[i] >> j) & 1);
            {}
            poly[8 * i + j] = mask & 1665;
        }}
    }}
}}"""


def test_a_mask_that_clang_turns_into_a_jump(shop):
    args = arg("message", "secret", "u8", 32), arg("poly", "output", "i16", 256)
    settings = {"platforms": ["host"], "compilers": ["zig", "gcc"], "opts": ["Os"]}
    plain, hidden = (
        shop.target(EXPAND.format(barrier), args) for barrier in ("", '__asm__("" : "+r"(mask));')
    )
    run = shop.run(plain, hidden, checks=["ctgrind"], **settings)
    assert [result.verdict for result in run.results] == ["leak", CLEAN, CLEAN, CLEAN]
    assert {finding.kind for finding in run.results[0].findings} == {"branch"}


def test_a_division_that_gcc_keeps_only_at_os(shop):
    code = HEAD + " {{\n out[0] = {};\n}}"
    settings = {"compilers": ["zig", "gcc", ARM_GCC], "opts": ["O2", "Os"]}
    cells, found = leaking(shop, shop.target(code.format("(key[0] * 2 + 1664) / 3329")), **settings)
    assert cells == {("host", "gcc", "Os"), ("cortex-m4", ARM_GCC, "Os")}
    assert found == {("latency", "kernel0.c", 3)}
    page = (shop.path / "out/report.html").read_text()
    assert page.count('<a class="verdict leak" href') >= 2
    public = shop.target(code.format("key[0] + out[1] / 3329"))
    assert leaking(shop, public, compilers=["gcc", ARM_GCC], opts=["Os"]) == (set(), set())


def test_an_early_exit_comparison(shop):
    code = (
        "int f(const uint32_t *key, uint32_t *guess) {{ uint32_t d = 0;\n for (int i = 0; i < 4; "
        "i++) {};\n return !d; }}"
    )
    cells, found = leaking(shop, shop.target(code.format("if (key[i] != guess[i]) return 0")))
    assert (len(cells), ("branch", "kernel0.c", 3) in found) == (2, True)
    assert leaking(shop, shop.target(code.format("d |= key[i] ^ guess[i]"))) == (set(), set())


def test_a_lookup_inlined_from_a_header(shop):
    shop.write(
        "box.h",
        "static const uint8_t box[16] = {9, 4, 7, 1, 2};\nstatic inline uint8_t "
        "look(uint32_t x) {\n return box[x % 16];\n}",
    )
    code = '#include "box.h"\n' + HEAD + " {{ out[0] = look({}) + key[1]; }}"
    cells, found = leaking(shop, shop.target(code.format("key[0]")))
    assert (len(cells), found) == (2, {("address", "box.h", 3)})
    assert leaking(shop, shop.target(code.format("out[1]"))) == (set(), set())


def test_a_long_multiply_leaks_on_the_m3_and_not_on_the_m4(shop):
    code = HEAD + " {{\n out[0] = ({})key[0] * key[1] >> 20;\n}}"
    settings = {"platforms": ["host", "cortex-m3", "cortex-m4"]}
    assert leaking(shop, shop.target(code.format("uint64_t")), **settings) == (
        {("cortex-m3", "zig", "O2")},
        {("latency", "kernel0.c", 3)},
    )
    assert leaking(shop, shop.target(code.format("uint32_t")), **settings) == (set(), set())


DIVISIONS = """
static volatile uint64_t seven = 7;
static volatile double real = 3;
__attribute__((noinline)) static uint64_t wide(uint64_t x) {{ return x % seven; }}
void f(const uint32_t *key, volatile uint32_t *out) {{
    uint32_t x = {};
    out[3] = key[3];
    out[0] = x / (uint32_t)seven;
    out[0] = (int32_t)seven % (int32_t)(x >> 1 | 1);
    out[0] = wide(x);
    out[0] = real / (double)(x | 1);
    out[0] = __builtin_sqrtf((int32_t)(x >> 1));
    uint16_t small = x & 0xff;
    __asm__ volatile("divb %1" : "+a"(small) : "m"(*(uint8_t *)&seven) : "cc");
    if (small % 256 * 7 + (small >> 8) != (x & 0xff) && !SECRET) __builtin_trap();
}}"""


@pytest.mark.parametrize(("cc", "opt"), [("zig", "O2"), ("gcc", "O0"), ("gcc", "Os")])
def test_ctgrind_tells_secret_divisions_from_public_ones(shop, cc, opt):
    secret, public = (
        shop.one(
            "ctgrind",
            shop.target(DIVISIONS.format(x), defines={"SECRET": flag}, cflags=["-fno-math-errno"]),
            compilers=[cc],
            opts=[opt],
        )
        for x, flag in (("key[0]", 1), ("out[2] + 200", 0))
    )
    found = [finding for finding in secret.findings if finding.kind == "latency"]
    assert {finding.line for finding in found} == {5, 9, 10, 12, 13, 15}
    assert all("div" in f.instruction or "sqrt" in f.instruction for f in found)
    assert [[place.line for place in f.stack] for f in found if f.line == 5] == [[5, 11]]
    assert public.verdict == CLEAN


def test_a_division_that_is_public_at_first(shop):
    code = HEAD + (
        " {\n for (int i = 0; i < 300; i++) {\n volatile uint32_t both[2] = {i, "
        "key[0]};\n out[0] = both[i == 299] / (out[1] + 3);\n }\n}"
    )
    assert sources(shop.one("ctgrind", shop.target(code, [KEY, OUT])), "latency") == {
        "out[0] = both[i == 299] / (out[1] + 3);"
    }


@pytest.mark.parametrize(
    "body",
    [
        "static _Thread_local volatile uint32_t d; d = *key | 1; "
        '__asm__ volatile("divl %0" : : "m"(d), "a"(1), "d"(0));',
        "typedef float v __attribute__((vector_size(32))); volatile v a = {1, 1, 1, 1, 1, 1, "
        "1, (int)(*key >> 1)}; v x = a; a = x / x;",
    ],
)
def test_divisors_in_odd_places(shop, body):
    result = shop.one("ctgrind", shop.target(f"{HEAD} {{ {body} }}", cflags=["-mavx"]))
    assert "latency" in {finding.kind for finding in result.findings}


@pytest.mark.parametrize(("size", "verdict"), [(".size f, . - f", CLEAN), ("", "inconclusive")])
def test_data_that_reads_as_a_division_is_not_patched_unnoticed(shop, size, verdict):
    text = f""".text; .globl f; .type f, @function
        f: mov (%rdi), %eax; add table(%rip), %eax; mov %eax, (%rsi); ret; {size}
        table: .byte 0xf7, 0xf1, 0, 0
    """
    assert (
        shop.one("ctgrind", shop.target(text, suffix=".S", platforms=["host"])).verdict == verdict
    )


def test_where_kyberslashs_division_survives_on_the_host(shop):
    settings = {"checks": ["ctgrind"], "compilers": ["zig", "gcc"], "opts": ["O0", "Os"]}
    run = shop.run("mlkem-compress-div", **settings)
    assert [result.verdict for result in run.results] == ["leak", CLEAN, CLEAN, "leak"]
    assert run.exit_status == 0
