"""What memcheck alone misses or misreads on the host, and what `assume` adds to both checks."""

import pytest
from support import CLEAN, KEY, OUT, arg, assembly, sources

HEAD = "void f(const uint32_t *key, volatile uint32_t *out)"
TABLE = "static volatile uint8_t table[256];"
VECTOR = "typedef uint64_t v __attribute__((vector_size(16))); volatile v a = {5, 9};"


def twins(shop, lines, check="ctgrind", prelude="", **settings):
    """Check statements, one to a line, with X secret and with X public."""
    code = f"{prelude}\n{HEAD} {{\nout[1] = *key;\n" + "\n".join(lines) + "\n}"
    keys = settings.pop("keys", {})
    return [
        shop.one(check, shop.target(code, defines={"X": x}, **keys), **settings)
        for x in ("key[0]", "(out[2] + 200)")
    ]


@pytest.mark.parametrize("cc", ["zig", "gcc"])
def test_addresses_that_memcheck_drops(shop, cc):
    lines = [
        "(void)table[X & 255];",
        "__builtin_prefetch((const char *)table + (X & 255));",
        "__builtin_prefetch((const char *)table + (X & 127), 1, 0);",
        '__asm__ volatile("clflush %0" : "+m"(table[X & 255]));',
    ]
    secret, public = twins(shop, lines, prelude=TABLE, compilers=[cc])
    assert (sources(secret, "address"), public.verdict) == (set(lines), CLEAN)


@pytest.mark.parametrize("cc", ["zig", "gcc"])
def test_divisions_in_the_c_library_and_in_the_x87_unit(shop, cc):
    lines = [
        "{ div_t (*volatile d)(int, int) = div; out[0] = d(X >> 1, 7).quot; }",
        "{ ldiv_t (*volatile d)(long, long) = ldiv; out[0] = d(99, X | 1).rem; }",
        "{ volatile long double x = X | 1, one = 1; x = one / x; }",
        "{ volatile long double x = X, three = 3; x = x / three; }",
        '{ long double x = X; __asm__ volatile("fsqrt" : "+t"(x)); }',
    ]
    secret, public = twins(shop, lines, prelude="#include <stdlib.h>", compilers=[cc])
    assert (sources(secret, "latency"), public.verdict) == (set(lines), CLEAN)


@pytest.mark.parametrize(("tested", "verdict"), [("%rdi", "leak"), ("%rsi", CLEAN)])
def test_a_secret_jump_before_another_to_the_same_place(shop, tested, verdict):
    """By default valgrind joins the two jumps of this very shape, and reports neither."""
    body = f"""mov $1, %cl; 2: test $1, %cl; jz 1f; mov $0, %ecx; testl $1, ({tested}); jz 2b
        1: mov (%rdi), %eax; neg %eax; inc %eax; not %eax; mov %eax, (%rsi); ret"""
    text = f".text; .globl f; .type f, @function\nf:\n{body}\n.size f, . - f\n"
    result = shop.one("ctgrind", shop.target(text, suffix=".S", platforms=["host"]))
    assert result.verdict == verdict


def test_a_secret_elsewhere_on_the_x87_stack_is_no_operand(shop):
    body = "fildl (%rdi); fld1; fld1; fdivp; fstps (%rsi); fstps 4(%rsi); ret".replace(";", "\n")
    text = f".text; .globl f; .type f, @function\nf:\n{body}\n.size f, . - f\n"
    assert shop.one("ctgrind", shop.target(text, suffix=".S", platforms=["host"])).verdict == CLEAN


def test_a_vector_shifted_by_a_secret_count_is_no_leak_but_stays_secret(shop):
    shift = f"{VECTOR} v b = a << (key[0] & 63); a = b;"
    assert shop.one("ctgrind", shop.target(f"{HEAD} {{ {shift} }}")).verdict == CLEAN
    use = "out[0] = table[a[0] & 255];"
    used = shop.one("ctgrind", shop.target(f"{TABLE} {HEAD} {{ {shift}\n{use}\n}}"))
    assert sources(used) == {use}


ASSUMED = {
    "variable-multiply": "out[0] = X * out[3];",
    "variable-shift": "out[0] = out[3] << (X & 31);",
    "variable-float": "{ union { uint32_t u; float f; } v = {X}; volatile float r = 3; r *= v.f; }",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("check", "platform"),
    [("ctgrind", "host"), ("taint", "cortex-m4"), ("taint", "cortex-a9"), ("taint", "rv64")],
)
def test_assume_makes_each_class_of_instructions_variable_time(shop, check, platform):
    lines = [*ASSUMED.values(), "out[0] = X >> (out[3] & 31);"]  # a secret that is shifted
    where = {"platforms": [platform], "keys": {"fpu": True}}
    secret, public = twins(shop, lines, check, assume=[*ASSUMED], **where)
    assert (sources(secret, "latency"), public.verdict) == (set(ASSUMED.values()), CLEAN)
    assert not any("--assume" in sentence for sentence in public.assumptions)
    code = f"{HEAD} {{\n" + "\n".join(lines) + "\n}"
    target = shop.target(code, defines={"X": "key[0]"}, fpu=True)
    plain = shop.one(check, target, platforms=[platform])
    assert plain.verdict == CLEAN
    assert all(any(f"--assume {name}" in each for each in plain.assumptions) for name in ASSUMED)
    one = shop.one(check, target, platforms=[platform], assume=["variable-shift"])
    assert sources(one) == {ASSUMED["variable-shift"]}


@pytest.mark.parametrize("instruction", ["vdiv.f32 s0, s0, s0", "vsqrt.f32 s0, s0"])
@pytest.mark.slow
def test_the_m4_divides_floats_in_a_fixed_time_and_the_a9_does_not(shop, instruction):
    def verdict(platform, **settings):
        text = assembly(platform, f"vldr s0, [r0]\n{instruction}\nbx lr")
        target = shop.target(text, suffix=".S", platforms=[platform], fpu=True)
        return shop.one("taint", target, platforms=[platform], **settings).verdict

    assert verdict("cortex-m4") == CLEAN
    assert verdict("cortex-m4", assume=["variable-float"]) == verdict("cortex-a9") == "leak"


def test_memchecks_requests_answer_as_under_memcheck(shop):
    code = f"""#include <stdlib.h>
    #include <valgrind/memcheck.h>
    {HEAD} {{
        if (!VALGRIND_MAKE_MEM_DEFINED(NULL, 0) || !VALGRIND_MAKE_MEM_UNDEFINED(NULL, 0)) abort();
        if (VALGRIND_CHECK_MEM_IS_DEFINED(key, 0)) abort();
        out[0] = key[0];
    }}"""
    results = shop.run(shop.target(code), checks=["ctgrind", "taint"]).results
    assert [(result.verdict, result.declassified) for result in results] == [(CLEAN, [])] * 2


@pytest.mark.parametrize(
    "unset", ["volatile uint32_t u[1];", "volatile uint32_t *u = __builtin_malloc(4);"]
)
def test_a_leak_beside_uninitialised_memory_is_a_leak(shop, unset):
    line = "out[0] = table[(uint8_t)(X ^ u[0])];"
    secret, public = twins(shop, [unset, line], prelude=TABLE)
    assert (sources(secret, "address"), "uninitialised" in secret.incomplete) == ({line}, True)
    assert (public.verdict, "uninitialised" in public.reason) == ("error", True)


@pytest.mark.parametrize("check", ["ctgrind", "taint"])
@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ("*(volatile int *)16 = 1;", "invalid"),
        pytest.param("for (;;) out[3] = 1;", "did not return", marks=pytest.mark.slow),
    ],
)
def test_a_leak_before_a_crash_or_a_limit_is_a_leak(shop, check, ending, words):
    line = "out[0] = table[X & 255];"
    code = f"{TABLE} {HEAD} {{\n{line}\n{ending}\n}}"
    result = shop.one(check, shop.target(code, defines={"X": "key[0]"}))
    assert (result.verdict, sources(result), words in result.incomplete) == ("leak", {line}, True)


def test_a_leak_with_one_fixed_value_stands_when_the_next_crashes(shop):
    code = """void f(const uint32_t *key, volatile uint32_t *out, uint32_t n) {
        for (uint32_t i = key[0] % 512; i; i--) out[0] = i;
        out[n] = 1;
    }"""
    target = shop.target(
        code, [KEY | {"fixed": 0}, OUT, arg("n", "public", fixed_values=[1, 9999])]
    )
    checks = ["ctgrind", "taint", "dudect", "tvla"]
    for result in shop.run(target, checks=checks, channels=["control"], traces=200).results:
        assert (result.verdict, "outside its buffer" in result.incomplete) == ("leak", True)


@pytest.mark.parametrize("check", ["ctgrind", "taint"])
@pytest.mark.parametrize("leak", ["table[x & 255]", "1000 / (x | 1)"])
def test_a_finding_has_every_secret_and_every_caller(shop, check, leak):
    code = f"""{TABLE} __attribute__((noinline)) uint32_t g(uint32_t x) {{ return {leak}; }}
    void f(const uint32_t *key, volatile uint32_t *out, uint32_t *nonce, uint32_t *other) {{
        out[0] = g(nonce[0]);
        out[1] = g(key[0]);
        out[2] = g(out[3]) + other[0];
    }}"""
    more = [arg(name, "secret", count=1) for name in ("nonce", "other")]
    (finding,) = shop.one(check, shop.target(code, [KEY, OUT, *more])).findings
    assert sorted(finding.secrets) == ["key", "nonce"]
    assert sorted(place.line for place in finding.callers) == [4, 5]
