"""C++ and Rust: their builds, the names and lines of their findings, and their failures."""

import re
from pathlib import Path

import pytest
from support import ARM_GCC, CLEAN, KEY, OUT, ROOT, arg, built, command, runner

from leakbench.errors import BuildError, KernelError
from leakbench.targets.elf.names import is_named, readable
from leakbench.targets.toolchain.rust import has_target

pytestmark = pytest.mark.slow

EVERYWHERE = {"platforms": ["host", "cortex-m4"]}
M4_TARGET = "thumbv7em-none-eabi"


def tracked(shop, target, platform="host", cc="zig", **settings):
    check = "ctgrind" if platform == "host" else "taint"
    return shop.one(check, target, platforms=[platform], compilers=[cc], **settings)


def places(result):
    return {(each.function, each.file, each.line) for each in result.findings}


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("poly_ntt", "poly_ntt"),
        ("_Z9short", "_Z9short"),
        ("_ZN3kem4Poly3nttEPsi", "kem::Poly::ntt"),
        ("_ZNK3kem4Poly4sizeEv.cold", "kem::Poly::size"),
        ("_ZN12_GLOBAL__N_14pickEj", "pick"),
        ("_ZN3kem3addILi2EEEjPFvjE", "kem::add<2>"),
        ("_ZN3kemlsEii", "kem::operator<<"),
        ("_ZN3kem1AclEv", "kem::A::operator()"),
        ("_ZN4sbox6nibble4pick17h0123456789abcdefE", "sbox::nibble::pick"),
        ("_ZN29_$LT$a..B$u20$as$u20$c..D$GT$2eq17h0123456789abcdefE", "<a::B as c::D>::eq"),
        ("_RNvNtCs1234_4sbox6nibble4pick", "sbox::nibble::pick"),
    ],
)
def test_a_symbol_is_shown_as_its_qualified_name(symbol, name):
    assert readable(symbol) == name
    assert is_named(symbol, name)
    assert not is_named(symbol, name[:-1])


CXX = """#include <cstdint>
namespace kem {
volatile std::uint32_t table[256];
struct Poly {
    template <int Mask> static std::uint32_t pick(std::uint32_t x) { return table[x & Mask] ^ x; }
};
void leaky(const std::uint32_t *key, std::uint32_t *out) { *out = Poly::pick<255>(*key); }
void clean(const std::uint32_t *key, std::uint32_t *out) { *out = Poly::pick<0>(*key); }
void twice(const std::uint32_t *key, std::uint32_t *out) { leaky(key, out); }
void twice(const std::uint8_t *key, std::uint8_t *out) { *out = *key; }
}
"""


@pytest.mark.parametrize(
    ("platform", "cc"),
    [
        ("host", "zig"),
        ("cortex-m4", "zig"),
        ("host", "g++"),
        ("host", "gcc"),
        ("host", "clang++"),
        ("cortex-m4", ARM_GCC),
        ("cortex-m4", "clang++"),
        ("rv64", "zig"),
    ],
)
def test_a_qualified_function_is_found_and_its_finding_has_its_name_and_line(shop, platform, cc):
    def result(function):
        target = shop.target(CXX, suffix=".cpp", function=function, platforms=[platform])
        return tracked(shop, target, platform, cc)

    assert places(result("kem::leaky")) == {("kem::Poly::pick<255>", "kernel0.cpp", 5)}
    assert result("kem::clean").verdict == CLEAN


def test_an_overloaded_name_is_refused_and_a_header_or_a_symbol_chooses(shop):
    keys = {"suffix": ".cpp", **EVERYWHERE}
    with pytest.raises(
        BuildError, match=r"overloaded(.|\n)*_ZN3kem5twiceEPKjPj: kem::twice\(unsigned int"
    ):
        built(shop.target(CXX, function="kem::twice", **keys), "host")
    assert tracked(shop, shop.target(CXX, function="_ZN3kem5twiceEPKjPj", **keys)).verdict == "leak"
    shop.write("all.cpp", CXX)
    for element, verdict in (("u32", "leak"), ("u8", CLEAN)):
        args = [KEY | {"type": element}, OUT | {"type": element}]
        target = shop.target("", args, function="kem::twice", header="all.cpp")
        assert tracked(shop, target).verdict == verdict
    with pytest.raises(BuildError, match="no source defines kem::absent"):
        built(shop.target(CXX, function="kem::absent", **keys), "host")
    with pytest.raises(BuildError, match="takes 2 and the manifest lists 1"):
        built(shop.target(CXX, [KEY], function="kem::clean", **keys), "host")


def test_c_and_cxx_share_a_build_with_a_standard_for_each(shop):
    shop.write(
        "use.c",
        "int g(unsigned *);\nvoid f(unsigned *key, unsigned *out) { int new = g(key); *out "
        "= new; }",
    )
    shop.write(
        "g.cc",
        '#include <leakbench.h>\nextern "C" int g(unsigned *key) { auto [a] = *(unsigned '
        "(*)[1])key;\n"
        'LB_DECLASSIFY(a, "published"); return 1000 / (a | 1); }',
    )
    target = shop.target("", sources=["use.c", "g.cc"], cflags=["-std=c11", "-std=c++17"])
    for platform in ("host", "cortex-m4"):
        result = tracked(shop, target, platform)
        assert (result.verdict, [each.reason for each in result.declassified]) == (
            CLEAN,
            ["published"],
        )


@pytest.mark.parametrize("cc", ["zig", "g++"])
def test_the_cxx_example_passes_buffers_as_a_reference_and_a_span(shop, cc):
    manifests = sorted((ROOT / "examples/cpp").glob("*.toml"))
    platforms = ["host", "cortex-m4"] if cc == "zig" else ["host"]
    run = shop.run(
        *manifests,
        checks=["ctgrind", "taint"][: len(platforms)],
        platforms=platforms,
        compilers=[cc],
    )
    assert run.exit_status == 0
    for result in run.results:
        leaky = result.target.endswith("early-exit")
        assert result.verdict == ("leak" if leaky else CLEAN)
        assert {each.file for each in result.findings} == ({"mac.cpp"} if leaky else set())


LIBRARY = """#include <cstdint>
#include <vector>
void f(const std::uint32_t *key, std::uint32_t *out)
{
    std::vector<std::uint32_t> table(LENGTH, 1);
    asm volatile("" : : "r"(table.data()) : "memory");
    *out = table.at(INDEX) ^ *key;
}
"""


@pytest.mark.parametrize(
    ("platform", "cc"),
    [("host", "g++"), ("cortex-m4", "zig"), pytest.param("host", "zig", marks=pytest.mark.long)],
)
def test_code_that_needs_the_cxx_library_is_linked_with_it_and_a_throw_is_an_error(
    shop, platform, cc
):
    def result(index):
        defines = {"LENGTH": 256, "INDEX": index}
        return tracked(
            shop, shop.target(LIBRARY, suffix=".cpp", defines=defines, **EVERYWHERE), platform, cc
        )

    assert places(result("*key & 255")) == {("f", "kernel0.cpp", 7)}
    assert result(7).verdict == CLEAN
    assert re.search(r"f \(kernel2.cpp:7\)", result(256).reason)


RUST = """#![no_std]
mod inner {
    #[inline(never)]
    pub fn same(a: &[u8], b: &[u8]) -> bool {
        a.iter().zip(b).all(|(x, y)| x == y)
    }
}
#[no_mangle]
pub extern "C" fn leaky(key: &[u8; 16], out: &mut [u8; 16]) {
    out[0] = inner::same(key, out) as u8;
}
#[no_mangle]
pub extern "C" fn clean(key: &[u8; 16], out: &mut [u8; 16]) {
    out[0] = key.iter().fold(0, |sum, byte| sum ^ byte);
}
#[no_mangle]
pub extern "C" fn panics(key: &[u8; 16], out: &mut [u8; 16]) {
    out[16 + usize::from(out[1])] = key[0];
}
"""
BYTES = [arg("key", "secret", "u8", 16), arg("out", "output", "u8", 16)]


def rust(shop, function, code=RUST, **keys):
    shop.write("my-lib.rs", code)
    return shop.target("", BYTES, function=function, sources="my-lib.rs", **keys)


@pytest.mark.parametrize("opt", ["O2", "O0", "Oz"])
def test_a_finding_in_rusts_own_library_is_pinned_on_the_users_line(shop, opt):
    result = tracked(shop, rust(shop, "leaky"), opts=[opt])
    assert (result.compiler, result.opt) == ("rustc", opt)
    assert ("my_lib::inner::same", "my-lib.rs", 5) in places(result)
    assert {each.file for each in result.findings} == {"my-lib.rs"}
    assert tracked(shop, rust(shop, "clean"), opts=[opt]).verdict == CLEAN


def test_a_panic_is_an_error_at_its_line(shop):
    result = tracked(shop, rust(shop, "panics"))
    assert result.verdict == "error"
    assert "panics panicked" in result.reason
    assert "my-lib.rs:18" in result.reason


def test_rust_runs_on_a_core_or_else_the_result_says_how_to_add_its_target(shop):
    results = [
        tracked(shop, rust(shop, name), "cortex-m4") for name in ("leaky", "clean", "panics")
    ]
    advice = f"rustup target add {M4_TARGET}"
    if has_target(M4_TARGET, shop.path):
        assert [each.verdict for each in results] == ["leak", CLEAN, "error"]
        assert ("my_lib::inner::same", "my-lib.rs", 5) in places(results[0])
        assert "panicked; in panics (my-lib.rs:18)" in results[2].reason
        with pytest.raises(BuildError, match="uses `std`, which cortex-m4 lacks"):
            built(rust(shop, "clean", RUST.partition("\n")[2]), "cortex-m4")
    else:
        assert all(each.verdict == "skipped" and advice in each.reason for each in results)
        assert advice in " ".join(command("doctor", cwd=shop.path).stdout.split())


OWN_RUNTIME = """#![no_std]
extern crate alloc;
#[panic_handler]
fn stop(_: &core::panic::PanicInfo) -> ! { loop {} }
#[no_mangle]
pub extern "C" fn f(key: &[u8; 16], out: &mut [u8; 16]) {
    let copy = core::hint::black_box(key.to_vec());
    out[0] = copy.len() as u8 + cfg!(feature = "more") as u8;
}
"""


def test_code_with_its_own_panic_handler_gets_a_heap_and_its_features(shop):
    platforms = ["host", *(["cortex-m4"] if has_target(M4_TARGET, shop.path) else [])]
    for platform in platforms:
        program = runner(rust(shop, "f", OWN_RUNTIME, features="more"), platform)
        assert program.call(program.inputs.sample(1))["out"][0, 0] == 17


@pytest.mark.parametrize("profile", ["", "lto = true\nstrip = true\ncodegen-units = 1"])
def test_a_crate_is_built_with_its_dependencies_features_and_profile(shop, profile):
    package = '[package]\nname = "{}"\nversion = "0.1.0"\nedition = "2021"\n'
    shop.write("dep/Cargo.toml", package.format("dep"))
    shop.write(
        "dep/src/lib.rs",
        "pub fn pick(x: u8) -> u8 {\n    std::hint::black_box(&[7u8; 256])[x as usize]\n}",
    )
    shop.write(
        "top/Cargo.toml",
        package.format("top") + '[lib]\ncrate-type = ["cdylib"]\n[features]\nfast = []\n'
        f'[dependencies]\ndep = {{ path = "../dep" }}\n[profile.release]\n{profile}\n',
    )
    shop.write(
        "top/src/lib.rs",
        '#[no_mangle]\npub extern "C" fn f(key: &u8, out: &mut u8) {\n'
        '    *out = if cfg!(feature = "fast") { dep::pick(*key) } else { *key };\n}',
    )
    leaky, clean = (
        tracked(shop, shop.target("", BYTES, sources="top/Cargo.toml", features=features))
        for features in (["fast"], [])
    )
    assert places(leaky) == {("dep::pick", "dep/src/lib.rs", 2)}
    assert clean.verdict == CLEAN


def test_a_rust_function_that_is_not_exported_is_explained(shop):
    with pytest.raises(BuildError, match="no_mangle"):
        built(rust(shop, "same"), "host")
    program = runner(rust(shop, "panics"), "host")
    with pytest.raises(KernelError, match="index out of bounds"):
        program.call(program.inputs.sample(1))


def test_the_rust_example_meets_its_expectations_and_its_command_runs(shop):
    manifests = [ROOT / f"examples/rust/{name}.toml" for name in ("lookup", "scan")]
    run = shop.run(*manifests, checks=["ctgrind"], platforms=["host"])
    assert [each.verdict for each in run.results] == ["leak", CLEAN]
    assert not run.warnings
    assert run.provenance.builds[0].compiler_version.startswith("rustc 1.")
    assert (
        command(
            *run.results[0].command[1:], "--out", shop.path / "again", cwd=Path.cwd()
        ).returncode
        == 0
    )


def test_a_rust_function_that_llvm_would_inline_can_be_declassified(shop):
    code = """fn accepts(key: &[u8; 16]) -> bool { key.iter().fold(0, |sum, x| sum ^ x) < 200 }
    #[no_mangle]
    pub extern "C" fn f(key: &[u8; 16], out: &mut [u8; 16]) {
        if accepts(key) { out[0] = std::hint::black_box(1); }
    }"""
    entry = {"function": "my_lib::accepts", "returns": True, "reason": "a rejection"}
    assert tracked(shop, rust(shop, "f", code)).verdict == "leak"
    result = tracked(shop, rust(shop, "f", code, declassify=[entry]))
    assert (result.verdict, [each.line for each in result.declassified]) == (CLEAN, [1])


RUST_TWINS = """#![no_std]
#[inline(never)]
fn accepts(x: &u8) -> bool { *x < 200 }
#[inline(never)]
fn is_weak(x: &u8) -> bool { *x < 200 }
#[no_mangle]
pub extern "C" fn f(key: &[u8; 16], out: &mut [u8; 16]) {
    if accepts(&key[0]) { out[0] = core::hint::black_box(1); }
    if is_weak(&key[1]) { out[1] = core::hint::black_box(1); }
}
#[cfg(any(feature = "usual", not(ours)))]
compile_error!("the crate has its default features, or lacks its own flags");
"""


@pytest.mark.parametrize(("function", "line"), [("accepts", 9), ("is_weak", 8)])
def test_a_crate_keeps_its_own_flags_and_its_functions_apart(shop, function, line):
    shop.write("src/lib.rs", RUST_TWINS)
    shop.write(".cargo/config.toml", '[build]\nrustflags = "--cfg ours"')
    package = '[package]\nname = "top"\nversion = "0.1.0"\nedition = "2021"\n'
    shop.write("Cargo.toml", package + '[features]\ndefault = ["usual"]\nusual = []')
    entry = {"function": f"top::{function}", "returns": True, "reason": "a rejection"}
    keys = {"sources": "Cargo.toml", "default_features": False, "declassify": [entry]}
    assert places(tracked(shop, shop.target("", BYTES, **keys))) == {("f", "src/lib.rs", line)}


MEMBER = """#include <array>
#include <algorithm>
namespace kem {
template <int N, class T> struct Key {
    std::array<T, N> seed, hash;
    volatile T table[256];
    T pick(int which) { return table[(which ? seed : hash)[0]] ^ seed[1]; }
};
using Small = Key<4, unsigned char>;
}
"""


@pytest.mark.parametrize(("which", "verdict"), [(1, "leak"), (0, CLEAN)])
def test_an_inline_member_is_called_on_an_object_of_a_qualified_type(shop, which, verdict):
    shop.write("key.hpp", MEMBER)
    this = {"name": "this", "role": "secret", "ctype": "kem::Key<4, unsigned char>"}
    args = [this | {"secret_bytes": ["seed"]}, arg("which", "public", "i32", fixed=which)]
    target = shop.target("", args, function="kem::Small::pick", header="key.hpp")
    assert tracked(shop, target, "cortex-m4").verdict == verdict
