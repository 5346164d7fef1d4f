import os

import pytest
from support import ARM_GCC, CLEAN, KEY, OUT, arg, built, runner, thumb

from leakbench.errors import BuildError

HEAD = "void f(const uint32_t *key, uint32_t *out)"
both_compilers = pytest.mark.parametrize("cc", ["zig", ARM_GCC])


def first_output(target, platform="cortex-m4", cc="zig", opt="O2"):
    program = runner(target, platform, cc, opt)
    return program.call(program.inputs.sample(1))["out"][0, 0]


def rewrite(path, text):
    """Change a file, and keep its size and time."""
    before = path.stat()
    path.write_text(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("platform", ["host", "cortex-m4"])
def test_builds_are_cached_by_content_headers_included(shop, platform):
    shop.write("late/outer.h", "#include <inner.h>\n")
    inner = shop.write("late/inner.h", "#define VALUE 1\n")
    (shop.path / "early").mkdir()
    code = '#include "outer.h"\n' + HEAD + "{ out[0] = VALUE; }"
    target = shop.target(code, include_dirs=["early", "late"])
    first = built(target, platform).path
    made = first.stat().st_mtime_ns
    inner.touch()
    assert (built(target, platform).path, first.stat().st_mtime_ns) == (first, made)
    rewrite(inner, "#define VALUE 2\n")
    assert first_output(target, platform) == 2
    shop.write("early/inner.h", "#define VALUE 3\n")
    assert first_output(target, platform) == 3


@both_compilers
@pytest.mark.parametrize("suffix", [".s", ".S"])
def test_assembly_and_what_it_includes(shop, cc, suffix):
    included = shop.write("value.i", "movs r2, #1\n")
    target = shop.target(thumb('.include "value.i"\n str r2, [r1]\n bx lr'), suffix=suffix)
    assert first_output(target, cc=cc) == 1
    rewrite(included, "movs r2, #2\n")
    assert first_output(target, cc=cc) == 2


@both_compilers
@pytest.mark.parametrize("opt", ["O0", "O2", "Os"])
def test_ordinary_c_builds_for_bare_metal_and_agrees_with_the_host(shop, cc, opt):
    code = """
    #include <assert.h>
    #include <errno.h>
    #include <inttypes.h>
    #include <limits.h>
    #include <stdbool.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    #include <time.h>
    #include <unistd.h>
    typedef struct { uint64_t words[24]; } block;
    static_assert(CHAR_BIT == 8, "bytes");
    static int sign(int x) { return (x > 0) - (x < 0); }
    void f(const uint64_t *key, uint64_t *out) {
        block a = {{0}}, b;
        size_t size = 9 + key[0] % 40;
        char *text = (char *)(out + 24);
        memcpy((char *)&a + key[1] % 5, key, size);
        b = a;
        memmove((char *)&b + 3, &b, size);
        memmove(&b, (char *)&b + key[2] % 9, size);
        memset((char *)&b + 100 + key[1] % 5, (int)key[3], size);
        memcpy(out, &b, sizeof b);
        memset(text, 'a', size);
        out[20] = key[4] / (key[5] >> 20 | 1);
        out[20] += (uint64_t)((int64_t)key[6] % (int64_t)(key[7] >> 9 | 1));
        out[21] = (uint64_t)((double)key[4] / 3.5) + (uint64_t)llabs((int64_t)key[5] / 2);
        out[22] = (uint64_t)sign(memcmp(&a, &b, size));
        out[22] += (uint64_t)(4 * sign(strcmp(text, "aaaaaaaaaaaaaaaaaaaab")));
        out[23] = strlen(text) + (size_t)((char *)memchr(text, 0, 64) - text);
        assert(out[23] == 2 * size);
    }
    int main(void) { printf("%" PRIu32, (uint32_t)rand()); exit(errno); }"""
    args = [arg("key", "secret", "u64", 8), arg("out", "output", "u64", 32)]
    assert runner(shop.target(code, args), "cortex-m4", cc, opt).cross_check() > 0


def test_the_bundled_compilers_levels_differ():
    def code(opt):
        return tuple(built("ntt-reference", "cortex-m4", opt=opt).program.sections)

    assert len({code(opt) for opt in ("O0", "O1", "O2", "O3", "Os", "Oz")}) == 6


@pytest.mark.parametrize("defines", [{"A": 40, "B": "(1 + 1)"}, ["A=40", "B=(1 + 1)"]])
def test_defines_and_cflags(shop, defines):
    target = shop.target(HEAD + "{ out[0] = A + B + C; }", defines=defines, cflags=["-DC=100"])
    assert first_output(target) == 142


@pytest.mark.parametrize(
    "definition",
    [
        "static inline void f(const uint32_t *key, volatile uint32_t *out) { out[*key & 3] = 1; }",
        "#define f(key, out) (((volatile uint32_t *)(out))[(key)[0] & 3] = 1)",
    ],
)
def test_a_header_resolves_static_functions_and_macros(shop, definition):
    shop.write("api.h", f"#include <stdint.h>\n{definition}\n")
    target = shop.target("", sources=[], header="api.h")
    for result in shop.run(target, checks=["ctgrind", "tvla"], channels=["address"]).results:
        assert {(finding.function, finding.file) for finding in result.findings} == {("f", "api.h")}


@pytest.mark.parametrize("use", ["return", "state ="])
def test_a_leak_whose_result_the_harness_ignores_is_not_optimised_away(shop, use):
    shop.write(
        "api.h",
        "static const unsigned char table[256] = {1, 2, 3};\nstatic int state;\n"
        "static inline int get(void) { return state; }\n"
        "static inline int f(const unsigned *key, unsigned *out) {\n"
        f" out[0] = key[1];\n {use} table[key[0] & 255];\n return 0;\n}}\n",
    )
    target = shop.target("", sources=[], header="api.h")
    run = shop.run(
        target, checks=["ctgrind", "tvla"], channels=["address"], compilers=["zig", "gcc", ARM_GCC]
    )
    assert [result.verdict for result in run.results] == ["leak"] * 4


@both_compilers
@pytest.mark.parametrize("result", ["double", "uint64_t", "char *", "struct { int a[9]; }"])
def test_an_ignored_result_may_have_any_type(shop, cc, result):
    code = f"typedef {result} T;\nT f(const uint32_t *key, uint32_t *out)"
    code += "{ static T result; out[0] = 6; return result; }"
    emulator = runner(shop.target(code, header="kernel0.c"), "cortex-m4", cc)
    assert emulator.cross_check() > 0


@pytest.mark.parametrize("cc", ["zig", "gcc"])
def test_code_that_is_not_reached_needs_no_library(shop, cc):
    code = "void randombytes(void);\nint main(void) { randombytes(); }\n" + HEAD + "{ out[0] = 3; }"
    assert first_output(shop.target(code, cflags=["-Wall", "-Werror"]), "host", cc) == 3


@both_compilers
def test_sections_with_other_names(shop, cc):
    code = '__attribute__((section(".ccmram"))) volatile int n = 4;\n'
    code += '__attribute__((section(".ramfunc"))) ' + HEAD + "{ out[0] = ++n; }"
    assert first_output(shop.target(code), cc=cc) == 5


def test_a_static_function_of_a_source_file(shop):
    code = "int shared_counter = 1;\nstatic " + HEAD + "{ out[0] = 9 + key[0] * 0; }"
    with pytest.raises(BuildError, match=r"no source defines f\b.*`header`"):
        built(shop.target(code), "host")
    assert first_output(shop.target(code, header="kernel1.c")) == 9


@pytest.mark.parametrize(
    ("args", "keys", "message"),
    [
        ([KEY], {}, r"`args`: f takes 2 and the manifest lists 1"),
        ([arg("key", "secret"), OUT], {}, r"`args\[0\].count`.*add `count`"),
        ([KEY | {"type": "u16"}, OUT], {}, r"`args\[0\].type`.*32-bit integer"),
        ([KEY, OUT], {"returns": "i32"}, r"`returns`: the function returns void"),
        ([KEY | {"type": "u16"}, OUT], {"header": "api.h", "function": "alias"}, "32-bit integer"),
        ([KEY], {"header": "api.h"}, r"too few arguments"),
        ([KEY | {"type": "u8"}, OUT], {"header": "api.h"}, r"`args\[0\].type`"),
        ([arg("key", "secret"), OUT], {"header": "api.h"}, r"integer to pointer"),
        ([KEY, OUT], {"header": "api.h", "function": "g"}, r"undeclared function 'g'"),
    ],
)
def test_a_manifest_that_does_not_fit_the_prototype(shop, args, keys, message):
    shop.write("api.h", f"#include <stdint.h>\n{HEAD};\n#define alias f\n")
    with pytest.raises(BuildError, match=message):
        built(shop.target(HEAD + "{ out[0] = key[0]; }", args, **keys), "cortex-m4")


def test_a_size_t_must_be_a_usize(shop):
    target = shop.target(
        "#include <stddef.h>\nsize_t f(size_t x) { return x; }", [arg("x", "secret")]
    )
    with pytest.raises(BuildError, match="usize for a size_t"):
        built(target, "host")


def test_a_narrow_result_is_not_read_as_a_wide_one(shop):
    target = shop.target("_Bool f(uint32_t x) { return x; }", [arg("x", "secret")], returns="i32")
    with pytest.raises(BuildError, match="`returns`: the function returns 8-bit integer"):
        built(target, "host")


def test_a_buffer_may_stand_for_a_struct(shop):
    shop.write(
        "api.h", "#include <stdint.h>\ntypedef struct { uint32_t c[4]; } poly;\nvoid f(poly *p);"
    )
    code = '#include "api.h"\nvoid f(poly *p) { p->c[0] += p->c[3]; }'
    assert shop.one("ctgrind", shop.target(code, [KEY], header="api.h")).verdict == CLEAN


def test_paths_are_never_read_by_a_shell(shop):
    folder = "a b'$(touch x);\"é<&>%p"
    shop.write(
        f"{folder}/k.c", "void f(const unsigned *k, volatile unsigned *o) { o[*k & 3] = 1; }"
    )
    target = shop.target("", sources=[f"{folder}/k.c"])
    run = shop.run(target, checks=["ctgrind", "tvla"], channels=["address"])
    assert [result.findings[0].file for result in run.results] == [f"{folder}/k.c"] * 2
