"""[[declassify]] tables, which make values public in code that cannot be edited."""

import pytest
from support import ARM_GCC, CLEAN, KEY, OUT, built, sources

from leakbench.errors import BuildError, InputError
from leakbench.targets import load_target

pytestmark = pytest.mark.slow

BUILDS = pytest.mark.parametrize(
    ("platform", "cc"),
    [
        ("host", "zig"),
        ("cortex-m4", "zig"),
        ("host", "gcc"),
        ("host", "clang"),
        ("cortex-m4", ARM_GCC),
        ("aarch64", "zig"),
        ("rv32", "zig"),
    ],
)
TABLE = "volatile uint32_t table[256];\n"


def tracked(shop, code, entries, platform="host", cc="zig", **settings):
    target = shop.target(TABLE + code, declassify=[{"reason": "published"} | e for e in entries])
    check = "ctgrind" if platform == "host" else "taint"
    return shop.one(check, target, platforms=[platform], compilers=[cc], **settings)


REJECTION = """
static int accepts(uint32_t x) { return x % 256 < 200; }
void f(uint32_t *key, uint32_t *out)
{
    for (int i = 0; i < 4; i++) {
        if (accepts(key[i])) { table[i] = 1; }
    }
    MORE
}
"""
ACCEPTS = {"function": "accepts", "returns": True}


@BUILDS
def test_a_result_is_public_though_its_function_would_be_inlined(shop, platform, cc):
    result = tracked(shop, REJECTION.replace("MORE", ""), [ACCEPTS], platform, cc)
    assert result.verdict == CLEAN, result.text
    assert [(d.function, d.line, d.reason) for d in result.declassified] == [
        ("accepts", 4, "published")
    ]
    assert any("Inlining accepts" in each for each in result.assumptions)
    lookup = "*out = table[key[3] & 255];"
    assert sources(tracked(shop, REJECTION.replace("MORE", lookup), [ACCEPTS], platform, cc)) == {
        lookup
    }


BYTES = """
__attribute__((noinline)) void hash(int a, int b, int c, int d, int e, int g, int h, int i,
                                    uint8_t *to, const uint32_t *key)
{
    for (int k = 0; k < 8; k++) { to[k] = (uint8_t)((*key >> k) + a + b + c + d + e + g + h + i); }
    table[to[0]] = 0;
}
void f(uint32_t *key, uint32_t *out)
{
    uint8_t seeds[8];
    hash(1, 2, 3, 4, 5, 6, 7, 8, seeds, key);
    out[0] = table[seeds[1]];
    out[1] = table[seeds[2]];
    out[2] = table[seeds[3]];
    out[3] = table[seeds[4]];
}
"""


@BUILDS
def test_only_the_named_bytes_are_public_and_only_from_the_return_on(shop, platform, cc):
    result = tracked(
        shop, BYTES, [{"function": "hash", "arg": "to", "bytes": [2, 4]}], platform, cc
    )
    assert sources(result) == {
        "table[to[0]] = 0;",
        "out[0] = table[seeds[1]];",
        "out[3] = table[seeds[4]];",
    }
    inside = next(each for each in result.findings if each.function == "hash")
    assert [each.function for each in inside.stack] == ["hash", "f"]


AT_CALL = """
__attribute__((noinline)) void expand(const uint8_t *seed, const uint8_t *end)
{
    do { table[*seed] = 1; } while (++seed != end);
}
void f(uint32_t *key, uint32_t *out)
{
    expand((uint8_t *)key, (uint8_t *)key + 4);
    AFTER
}
"""


@BUILDS
def test_bytes_can_be_public_from_the_call_on_and_a_loop_is_no_further_call(shop, platform, cc):
    entry = {"function": "exp*", "arg": 0, "bytes": 4, "at": "call"}
    lookup = "*out = table[key[1] & 255];"
    result = tracked(shop, AT_CALL.replace("AFTER", lookup), [entry], platform, cc, opts=["Os"])
    assert sources(result) == {lookup}


def test_unicorn_applies_the_same_hooks(shop):
    entry = {"function": "hash", "arg": 8, "bytes": [[2, 3], [3, 4]]}
    ours, theirs = (
        tracked(shop, BYTES, [entry], "cortex-m4", engine=each) for each in ("auto", "unicorn")
    )
    assert sources(ours) == sources(theirs)
    assert len(sources(ours)) == 3


NEVER = """
__attribute__((noinline)) int unused(uint32_t x) { return x > 5; }
void f(uint32_t *key, uint32_t *out) { out[1] = out[0] ? unused(*key) : *key; }
"""


@pytest.mark.parametrize("platform", ["host", "cortex-m4"])
def test_an_entry_that_matches_nothing_is_reported(shop, platform):
    entries = [{"function": name, "returns": True, "reason": "r"} for name in ("unused", "absent")]
    check = "ctgrind" if platform == "host" else "taint"
    run = shop.run(shop.target(NEVER, declassify=entries), checks=[check], platforms=[platform])
    (result,) = run.results
    assert (result.verdict, result.declassified) == (CLEAN, [])
    assert [each.text.partition(" of ")[2] for each in run.warnings] == [
        "unused matched nothing: no call came to that function.",
        "absent matched nothing: this build has no function of that name.",
    ]
    assert "absent matched nothing" in (shop.path / "out/report.html").read_text()


ALTERED = """
__attribute__((noinline)) static void touch(uint32_t *unused, uint32_t *p)
{
    table[0] = p[table[1]];
}
void f(uint32_t *key, uint32_t *out) { touch(out, key); *out = table[*key & 255]; }
"""


@pytest.mark.parametrize("cc", ["zig", "gcc", "clang"])
def test_a_parameter_that_the_compiler_has_dropped_declassifies_no_other(shop, cc):
    result = tracked(shop, ALTERED, [{"function": "touch", "arg": "unused", "bytes": 4}], cc=cc)
    assert result.verdict == "leak"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"returns": True}, "hash returns void"),
        ({"arg": "too", "bytes": 1}, "did you mean `to`"),
        ({"arg": 1, "bytes": 1}, "`b` of hash is no pointer"),
    ],
)
def test_an_entry_that_does_not_fit_its_function_is_an_error(shop, entry, message):
    target = shop.target(TABLE + BYTES, declassify=[{"function": "hash", "reason": "r"} | entry])
    with pytest.raises(BuildError, match=message):
        built(target, "host")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({}, "say what is public"),
        ({"arg": 0}, "how many"),
        ({"bytes": 4}, "name it"),
        ({"arg": -1, "bytes": 4}, "position from 0"),
        ({"arg": 0, "bytes": [4, 4]}, "the one after the last"),
        ({"returns": True, "at": "call"}, "only at the return"),
        ({"returns": True, "reason": ""}, "reason"),
    ],
)
def test_a_malformed_entry_is_refused(shop, entry, message):
    with pytest.raises(InputError, match=message):
        load_target(
            shop.target("", [KEY, OUT], declassify=[{"function": "g", "reason": "r"} | entry])
        )


RETURNS_STRUCT = """
typedef struct { uint32_t words[16]; } matrix;
__attribute__((noinline)) matrix expand(const uint32_t *seed, const uint32_t *other)
{
    matrix made = {{table[*seed & 255]}};
    made.words[1] = table[*other & 255];
    return made;
}
void f(uint32_t *key, uint32_t *out) { *out = expand(key, key + 1).words[1]; }
"""


@BUILDS
def test_the_hidden_pointer_to_a_large_result_is_not_taken_for_an_argument(shop, platform, cc):
    entry = {"function": "expand", "arg": "seed", "bytes": 4, "at": "call"}
    result = tracked(shop, RETURNS_STRUCT, [entry], platform, cc)
    assert sources(result) == {"made.words[1] = table[*other & 255];"}


TWINS = """
#define BODY(name) __attribute__((noinline)) static int name(const uint32_t *p) { return *p > 200; }
BODY(accepts)
SECOND
void f(uint32_t *key, uint32_t *out)
{
    if (accepts(key)) { table[0] = 1; }
    if (is_weak(key + 1)) { table[1] = 1; }
}
"""


@pytest.mark.parametrize(("platform", "cc"), [("host", "gcc"), ("cortex-m4", ARM_GCC)])
def test_a_function_with_the_same_code_is_not_declassified_too(shop, platform, cc):
    result = tracked(shop, TWINS.replace("SECOND", "BODY(is_weak)"), [ACCEPTS], platform, cc)
    assert sources(result) == {"if (is_weak(key + 1)) { table[1] = 1; }"}


def test_an_entry_is_not_applied_to_code_that_has_two_names(shop):
    alias = 'int is_weak(const uint32_t *) __attribute__((alias("accepts")));'
    code = TWINS.replace("static ", "").replace("SECOND", alias)
    result = tracked(shop, code, [ACCEPTS], "cortex-m4")
    assert (result.verdict, result.declassified) == ("leak", [])
    assert "its code is also that of is_weak" in result.metrics["unmatched_declassify"]


BY_VALUE = """
typedef struct { uint32_t c[256]; } poly;
__attribute__((noinline)) int accepts(poly p) { return p.c[200] == 7; }
void f(uint32_t *key, uint32_t *out)
{
    poly z = {0};
    z.c[200] = 7 + table[0];
    out[1] = *key;
    if (accepts(z)) { *out = table[*key & 255]; }
}
"""


def test_a_declassified_function_gets_all_of_a_large_argument(shop):
    assert tracked(shop, BY_VALUE, [ACCEPTS]).verdict == "leak"
    assert tracked(shop, BY_VALUE.replace("7 + table", "6 + table"), [ACCEPTS]).verdict == CLEAN


CLONED = """
__attribute__((noinline)) static int accepts(const uint32_t *p, int unused) { return *p > 200; }
static inline __attribute__((always_inline)) int always(uint32_t x) { return x > table[9]; }
void f(uint32_t *key, uint32_t *out)
{
    if (accepts(key, 1)) { table[0] = 1; }
    if (always(key[1])) { table[1] = 1; }
}
"""


def test_gcc_keeps_a_function_that_it_would_clone_and_reports_one_that_it_must_inline(shop):
    result = tracked(shop, CLONED, [ACCEPTS, ACCEPTS | {"function": "always"}], cc="gcc")
    assert sources(result) == {"if (always(key[1])) { table[1] = 1; }"}
    assert "always matched nothing: the compiler has inl" in result.metrics["unmatched_declassify"]
