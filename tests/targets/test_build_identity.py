"""A verdict is of the code as it is now, and on the core that the code is for."""

import subprocess

import pytest
from support import ARM_GCC, CLEAN, OUT, PRELUDE, sources, thumb

HEAD = "void f(const uint32_t *key, volatile uint32_t *out)"
MASKED = f"{HEAD} {{ out[1] = *key; out[key[0] & MASK] = 1; }}"
PLAIN = f"{HEAD} {{ out[0] = key[0]; }}"


def taint(shop, target, **settings):
    return shop.one("taint", target, **settings)


def compiled(shop, code, *flags):
    source = shop.write("lib/f.c", PRELUDE + code)
    subprocess.run([ARM_GCC, "-O2", "-mthumb", *flags, "-c", "f.c"], cwd=source.parent, check=True)
    return "lib/f.o"


@pytest.mark.parametrize("cc", ["zig", ARM_GCC])
def test_a_changed_response_file_is_noticed(shop, cc):
    """Neither flag shows in the preprocessed text."""
    code = (
        f"{HEAD} {{ char c = (char)(*key & 128); out[1] = *key; out[((unsigned)c >> 8) & 1] = 1; }}"
    )
    target = shop.target(code, cflags=["@flags.rsp"])
    shop.write("flags.rsp", "-Wall\r\n@more.rsp")
    for flag, verdict in (("-funsigned-char", CLEAN), ("-fsigned-char", "leak")):
        shop.write("more.rsp", flag)
        assert taint(shop, target, compilers=[cc]).verdict == verdict
    shop.write("more.rsp", "-Os")
    assert "would mislabel" in taint(shop, target, compilers=[cc]).reason


@pytest.mark.parametrize(
    ("directive", "cflags"),
    [
        (r'".INCLUDE \"body.s\""', []),
        (r'".inc" "lude \"body.s\""', []),
        ('".if LEAKS\\n ldrb r3, [r1, r2]\\n .endif"', ["-Wa,@assembler.rsp"]),
    ],
)
def test_a_changed_file_of_the_assemblers_is_noticed(shop, directive, cflags):
    code = f"""{HEAD} {{
        register uint32_t at __asm__("r2") = key[0] & 3;
        register volatile uint32_t *base __asm__("r1") = out;
        __asm__ volatile({directive} : : "r"(at), "r"(base) : "r3");
        out[0] = at;
    }}"""
    target = shop.target(code, cflags=cflags)
    for leaks, verdict in ((0, CLEAN), (1, "leak")):
        shop.write("body.s", "ldrb r3, [r1, r2]\n" if leaks else "nop\n")
        shop.write("assembler.rsp", f"--defsym LEAKS={leaks}")
        assert taint(shop, target, compilers=[ARM_GCC]).verdict == verdict


def test_a_changed_member_of_a_thin_archive_is_noticed(shop):
    for mask, verdict in ((0, CLEAN), (3, "leak")):
        compiled(shop, MASKED, "-mcpu=cortex-m4", f"-DMASK={mask}")
        if not mask:
            subprocess.run(["ar", "rcsT", "lib/libf.a", "lib/f.o"], cwd=shop.path, check=True)
            target = shop.target("", sources=["lib/libf.a"], platforms=["cortex-m4"])
        assert taint(shop, target).verdict == verdict


@pytest.mark.parametrize(
    ("cc", "flag", "words"),
    [
        ("zig", "-mcpu=cortex_m55", "is for cortex-m55"),
        (ARM_GCC, "-mcpu=cortex-m7", "no model of that core"),
        (ARM_GCC, "-mcpu=cortex-m3", "--platform cortex-m3"),
        (ARM_GCC, "-march=armv8-m.main", "is for Armv8-M Mainline"),
        (ARM_GCC, "-mcpu=cortex-m4", None),
    ],
)
def test_flags_for_another_core_are_refused(shop, cc, flag, words):
    result = taint(shop, shop.target(PLAIN, cflags=[flag]), compilers=[cc])
    assert result.verdict == ("error" if words else CLEAN)
    assert (words or "") in result.text


@pytest.mark.parametrize(
    ("flags", "platforms", "words"),
    [
        (["-mcpu=cortex-m55"], ["cortex-m4"], "libf.a is for cortex-m55"),
        (["-mcpu=cortex-m7", "-g"], ["cortex-m4"], "libf.a is for cortex-m7"),
        (["-mcpu=cortex-m3"], None, "--platform cortex-m3"),
        (["-mcpu=cortex-m3"], ["cortex-m4"], None),  # the manifest says where it runs
        (["-mcpu=cortex-m4", "-g"], ["cortex-m4"], None),
    ],
)
def test_prebuilt_code_for_another_core_is_refused(shop, flags, platforms, words):
    member = compiled(shop, PLAIN, *flags)
    subprocess.run(["ar", "rcs", "libf.a", member], cwd=shop.path, check=True)
    keys = {"platforms": platforms} if platforms else {}
    result = taint(shop, shop.target("", sources=["libf.a"], **keys))
    assert result.verdict == ("error" if words else CLEAN)
    assert (words or "") in result.text


def test_assembly_for_another_core_is_refused(shop):
    text = ".cpu cortex-m33\n" + thumb("ldr r2, [r0]\nbx lr")
    assert "is for cortex-m33" in taint(shop, shop.target(text, suffix=".S")).reason


@pytest.mark.parametrize("cc", ["zig", "gcc", ARM_GCC])
def test_link_time_optimisation_with_a_ctype(shop, cc):
    shop.write(
        "api.h", f"{PRELUDE}typedef struct {{ uint32_t a[4]; }} box;\nvoid f(box *, uint32_t *);"
    )
    line = "out[key->a[0] & MASK] = 1;"
    code = f'#include "api.h"\nvoid f(box *key, uint32_t *out) {{\nout[1] = key->a[1];\n{line}\n}}'
    args = [{"name": "key", "role": "secret", "ctype": "box"}, OUT]
    for mask, lines in ((0, set()), (2, {line})):
        target = shop.target(code, args, header="api.h", cflags=["-flto"], defines={"MASK": mask})
        checks = {"zig": ["ctgrind", "taint"], "gcc": ["ctgrind"], ARM_GCC: ["taint"]}[cc]
        for result in shop.run(target, checks=checks, compilers=[cc]).results:
            assert (result.verdict, sources(result)) == ("leak" if mask else CLEAN, lines), (
                result.text
            )
