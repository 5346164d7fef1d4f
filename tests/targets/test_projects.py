"""Builds of whole projects: inheritance, globs, platforms' keys, databases and linker flags."""

import json
import subprocess

import pytest
from support import ARM_GCC, CLEAN, KEY, OUT, RISCV_GCC, arg, built, runner, toml_value

from leakbench.errors import BuildError, InputError
from leakbench.targets import load_target

pytestmark = pytest.mark.slow

GIVES = (
    "#include <stdint.h>\nvoid f(uint32_t *key, uint32_t *out) {{ out[0] = {}; out[1] = *key; }}"
)


def manifest(shop, path, **keys):
    return shop.write(path, "".join(f"{key} = {toml_value(v)}\n" for key, v in keys.items()))


def whole(shop, path="m.toml", **keys):
    return manifest(shop, path, **{"name": "m", "function": "f", "args": [KEY, OUT]} | keys)


def first_output(target, platform="host", cc="zig"):
    program = runner(target, platform, cc)
    return program.call(program.inputs.sample(1))["out"][0, 0]


def test_an_heir_in_another_folder_builds_what_its_base_describes(shop):
    shop.write(
        "lib [1]/src/f.c", '#include "a.h"\n#include "b.h"\n' + GIVES.format("A + B + C + D")
    )
    shop.write("lib [1]/src/broken.c", "not C")
    shop.write("lib [1]/inc/a.h", "#define A 1000")
    shop.write("lib [1]/other/b.h", "#define B 200")
    manifest(
        shop,
        "lib [1]/base.toml",
        sources=["src/*.c", "!src/broken.c"],
        include_dirs="inc",
        cflags=["-Iother"],
        defines={"C": 1},
        platform={"host": {"defines": {"D": 4}}, "cortex-m4": {"defines": {"D": 5}}},
    )
    manifest(shop, "checks/middle.toml", extends="../lib [1]/base.toml", defines={"C": 30})
    heir = whole(
        shop, "checks/deep/m.toml", extends="../middle.toml", platform={"host": {"cflags": "-w"}}
    )
    assert first_output(heir) == 1234
    assert first_output(heir, "cortex-m4") == 1235


def test_a_change_of_the_base_changes_the_hash_of_the_manifest(shop):
    shop.write("f.c", GIVES.format(1))
    hashes = set()
    for stack in (4096, 8192):
        manifest(shop, "base.toml", sources="f.c", stack=stack)
        hashes.add(built(whole(shop, extends="base.toml"), "host").record.manifest_sha256)
    assert len(hashes) == 2


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"extends": "m.toml"}, "leads back"),
        ({"extends": "absent.toml"}, "give the path of one manifest"),
        ({"extends": ["a.toml"]}, "give the path of one manifest"),
        ({"sources": ["f.c", "*.cpp"]}, "`sources[1]`"),
        ({"sources": ["f.c", "!g.c"]}, "does not exist"),
        ({"sources": "f.c", "platform": {"m4": {}}}, "`platform.m4` is 'm4': it should be 'host'"),
        ({"sources": "f.c", "platform": {"host": {"cflag": []}}}, "did you mean `cflags`"),
        (
            {"sources": "f.c", "platform": {"host": {"sources": "g.c"}}},
            "`platform.host.sources[0]`",
        ),
        ({"sources": "f.c", "ldflags": "-O3"}, "`ldflags`: -O3 would mislabel"),
        ({"sources": "f.c", "compile_commands": "absent.json"}, "CMAKE_EXPORT_COMPILE_COMMANDS"),
        ({"sources": "f.c", "features": "std"}, "a Rust crate's"),
    ],
)
def test_a_wrong_key_of_the_build_is_named(shop, keys, message):
    shop.write("f.c", "")
    with pytest.raises(InputError) as caught:
        load_target(whole(shop, **keys))
    assert message in str(caught.value)


def test_a_linked_source_gets_the_headers_beside_the_link(shop):
    shop.write("small/f.c", '#include "config.h"\n' + GIVES.format("SIZE"))
    shop.write("small/config.h", "#define SIZE 44")
    shop.write("large/config.h", "#define SIZE 65")
    (shop.path / "large/f.c").symlink_to("../small/f.c")
    assert first_output(whole(shop, sources="large/**/*.c")) == 65


def test_a_board_gets_the_table_of_its_core_and_its_own(shop):
    shop.write("f.c", GIVES.format("A + B"))
    tables = {"cortex-m4": {"defines": "A=1"}, "cwlite-arm": {"defines": "B=2"}}
    assert {"-DA=1", "-DB=2"} <= set(
        built(whole(shop, sources="f.c", platform=tables), "cwlite-arm").flags
    )


def database(shop, *ways):
    shop.write("src/f.c", '#include "a.h"\nint g(void);\n' + GIVES.format("A + LEVEL + g()"))
    shop.write("src/g.c", "int g(void) { return LEVEL + (__STDC_VERSION__ == 199901L); }")
    shop.write("my inc/a.h", "#define A 1000")
    shop.write("build/more.rsp", "-std=c99")
    folder = str(shop.path / "build")
    entries = [
        {
            "directory": folder,
            "file": "../src/f.c",
            "command": f"cc -O3 -Werror -I '../my inc' {way} -c ../src/f.c",
        }
        for way in ways
    ]
    words = ["arm-none-eabi-gcc", "-mthumb", "-D", "LEVEL=10", "@more.rsp", "-c", "../src/g.c"]
    entries.append({"directory": folder, "file": str(shop.path / "src/g.c"), "arguments": words})
    shop.write("build/compile_commands.json", "\ufeff" + json.dumps(entries))
    return {"sources": "src/*.c", "compile_commands": "build/compile_commands.json"}


def test_each_source_gets_its_own_flags_from_the_database(shop):
    target = whole(shop, **database(shop, "-DLEVEL=200 -mavx2", "-DLEVEL=200 -mavx2 -Dlib_EXPORTS"))
    assert first_output(target, "cortex-m4") == 1211
    assert "-mavx2" in built(target, "host").flags
    assert "-O3" not in built(target, "host").flags


def test_defines_choose_among_the_ways_in_which_a_source_is_built(shop):
    keys = database(shop, "-DLEVEL=200 -DSET=1", "-DLEVEL=300 -DSET=2")
    with pytest.raises(BuildError, match=r"in 2 ways, with: -DLEVEL=200 -DSET=1; -DLEVEL=300"):
        built(whole(shop, **keys), "host")
    assert first_output(whole(shop, **keys, defines="SET=2")) == 1311


@pytest.mark.parametrize(
    ("text", "message"), [("[]", "none of the `sources`"), ("{", "no list"), ("[1]", "no list")]
)
def test_a_useless_database_is_refused(shop, text, message):
    shop.write("db.json", text)
    with pytest.raises(BuildError, match=message):
        built(shop.target("", compile_commands="db.json"), "host")


@pytest.mark.parametrize("kind", ["a", "so"])
def test_a_library_in_ldflags_is_linked_anew_when_it_changes(shop, kind):
    target = shop.target(
        "int g(void);" + GIVES.format("g()").partition("\n")[2], ldflags=["-Llib", "-lg1"]
    )
    for value in (1, 2):
        folder = shop.write("lib/g.c", f"int g(void) {{ return {value}; }}").parent
        subprocess.run(["cc", "-fPIC", "-c", "g.c"], cwd=folder, check=True)
        pack = (
            ["ar", "rcs", "libg1.a", "g.o"]
            if kind == "a"
            else ["cc", "-shared", "g.o", "-olibg1.so"]
        )
        subprocess.run(pack, cwd=folder, check=True)
        assert first_output(target) == value


LTO = """
#include <string.h>
uint32_t pick(uint32_t x);
int randombytes(uint8_t *, size_t);
void f(uint32_t *key, uint32_t *out)
{
    uint32_t copy[64] = {0};
    randombytes((uint8_t *)copy, 4);
    memcpy(copy + 1, key, 4 + (copy[0] & 8));
    out[0] = pick(copy[1]) + (uint32_t)((uint64_t)copy[0] * copy[0] / (copy[0] | 1));
}
"""


@pytest.mark.parametrize(
    ("platform", "cc"),
    [
        *(("host", cc) for cc in ("zig", "gcc", "clang")),
        *(("cortex-m4", cc) for cc in ("zig", ARM_GCC, "clang")),
        *(("rv32", cc) for cc in ("zig", RISCV_GCC)),
        ("aarch64", "zig"),
    ],
)
def test_link_time_optimisation_keeps_verdicts_and_lines(shop, platform, cc):
    for name, index in (("leaky", "x & 255"), ("clean", "7")):
        line = f"uint32_t pick(uint32_t x) {{ return table[{index}] ^ x; }}"
        shop.write(f"{name}.c", f"#include <stdint.h>\nvolatile uint32_t table[256];\n{line}\n")
        shop.write("f.c", "#include <stdint.h>" + LTO)
        target = whole(shop, sources=["f.c", f"{name}.c"], cflags="-flto", randombytes="random")
        check = "ctgrind" if platform == "host" else "taint"
        result = shop.one(check, target, platforms=[platform], compilers=[cc])
        assert result.verdict == ("leak" if name == "leaky" else CLEAN), result.text
        assert {(f.file, f.line) for f in result.findings} <= {("leaky.c", 3)}


HARD = {
    "cortex-m4": [ARM_GCC, "-mthumb", "-mcpu=cortex-m4", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"],
    "rv64": [RISCV_GCC, "-march=rv64gc", "-mabi=lp64d", "-mcmodel=medany"],
}


@pytest.mark.parametrize(
    ("platform", "cc", "suffix"),
    [
        ("cortex-m4", "zig", "o"),
        ("cortex-m4", ARM_GCC, "o"),
        ("cortex-m4", "zig", "elf"),
        ("rv64", "zig", "o"),
        ("rv64", RISCV_GCC, "o"),
    ],
)
def test_prebuilt_hard_float_code_gets_its_floats_in_the_right_registers(
    shop, platform, cc, suffix
):
    shop.write("f.c", "float f(int *key, float x) { return 2 * x + (float)(*key & 0); }")
    how = ["-c"] if suffix == "o" else ["-nostdlib", "-Wl,-e,f", "-Wl,-Ttext=0x08000000"]
    subprocess.run(
        [*HARD[platform], "-O2", *how, "f.c", "-o", f"f.{suffix}"], cwd=shop.path, check=True
    )
    args = [KEY, arg("x", "public", "f32", fixed=1.25)]
    program = runner(whole(shop, sources=f"f.{suffix}", args=args, returns="f32"), platform, cc)
    assert program.call(program.inputs.sample(1))["return"][0] == 2.5


@pytest.mark.parametrize("cc", ["zig", "gcc"])
def test_a_missing_header_or_symbol_is_named_with_the_key_that_supplies_it(shop, cc):
    (shop.path / ".git").mkdir()
    shop.write(
        "scheme/f.c",
        '#include "hash/sponge.h"\n' + GIVES.format("squeeze() + rng_word() + absent()"),
    )
    shop.write("common/hash/sponge.h", "int squeeze(void), rng_word(void), absent(void);")
    shop.write(
        "common/a_user.c",
        "static int squeeze(void) { return 0; }\nint g(void)\n{\n    return squeeze();\n}",
    )
    shop.write("common/sponge.c", "int\nsqueeze(void)\n{\n    return 1;\n}")
    with pytest.raises(
        BuildError, match=r'hash/sponge.h was not found. Add "common" to `include_dirs`'
    ):
        built(whole(shop, sources="scheme/f.c"), "host", cc)
    with pytest.raises(BuildError) as caught:
        built(whole(shop, sources="scheme/f.c", include_dirs="common"), "host", cc)
    lines = {line.split(".")[0]: line for line in str(caught.value).splitlines()}
    assert 'Add "common/sponge.c" to `sources`' in lines["Nothing defines squeeze"]
    assert "[[rng]]" in lines["Nothing defines rng_word"]
    assert "`ldflags`" in lines["Nothing defines absent"]


@pytest.mark.parametrize(
    "way",
    [
        "-Wp,-U,LEVEL,-DLEVEL=200",
        "--define-macro LEVEL=200 -march=x86-64-v2",
        "--include=../level.h",
        "-Xclang -include-pch -Xclang a.pch -Xclang -include -Xclang ../level.h",
    ],
)
def test_every_spelling_of_a_macro_or_a_header_is_taken_from_the_database(shop, way):
    shop.write("level.h", "#define LEVEL 200")
    assert first_output(whole(shop, **database(shop, way))) == 1211


def test_a_database_can_ask_for_link_time_optimisation(shop):
    keys = database(shop, "-DLEVEL=200 -flto=auto")
    text = (shop.path / "build/compile_commands.json").read_text()
    shop.write("build/compile_commands.json", text.replace('"-mthumb"', '"-flto"'))
    assert "g" not in built(whole(shop, **keys), "cortex-m4").program.symbols
    assert "g" in built(whole(shop, **keys, cflags="-fno-lto"), "cortex-m4").program.symbols


def test_flags_of_the_database_that_the_build_lacks_are_a_warning(shop):
    way = "-DLEVEL=200 -fPIC -funroll-loops -fno-if-conversion -mllvm -x86-cmov-converter=0"
    run = shop.run(whole(shop, **database(shop, way)), checks=["taint"], platforms=["cortex-m4"])
    (warning,) = run.warnings
    assert "the code: -fno-if-conversion -mllvm -x86-cmov-converter=0. Add" in warning.text
    assert "-funroll-loops" in run.provenance.builds[0].flags


def test_a_finding_in_a_shared_library_shows_the_call_that_led_there(shop):
    shop.write("g.c", "volatile char t[256]; int g(unsigned *key) { return t[*key & 255]; }")
    subprocess.run(["cc", "-fPIC", "-shared", "g.c", "-olibg1.so"], cwd=shop.path, check=True)
    code = "int g(uint32_t *); void f(uint32_t *key, uint32_t *out) { g(key); }"
    result = shop.one("ctgrind", shop.target(code, ldflags=["-L.", "-lg1"]))
    assert [each.instruction.split()[0] for each in result.findings] == ["call"]
    shop.write("g.h", "int g(unsigned *);")
    direct = shop.target("", [KEY], function="g", header="g.h", ldflags=["-L.", "-lg1"])
    assert shop.one("ctgrind", direct).verdict == "leak"
