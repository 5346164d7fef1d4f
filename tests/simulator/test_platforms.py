"""What is particular to each emulated core."""

import numpy as np
import pytest
from support import CLEAN, CORES, KEY, OUT, arg, assembly, gcc_for, runner

from leakbench.errors import KernelError

ARGS = arg("x", "secret"), arg("buffer", "output", count=8)
EVERY_COMPILER = [(core, cc) for core in CORES for cc in ("zig", gcc_for(core))]
TWINS = """
static const uint8_t table[16] = {{3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3}};
void f(const uint32_t *key, volatile uint32_t *out) {{
    for (uint32_t i = {} % 4; i > 0; i--) out[0] = key[2];
    out[1] = table[{} % 16] + key[3];
}}"""


@pytest.mark.parametrize(("platform", "cc"), EVERY_COMPILER)
def test_tvla_tells_the_twins_apart(shop, platform, cc):
    settings = {"platforms": [platform], "compilers": [cc], "traces": 400}
    leaky, clean = (
        shop.tvla(shop.target(TWINS.format(*indices)), **settings)
        for indices in (("key[0]", "key[1]"), ("3", "out[2]"))
    )
    assert [result.verdict for result in clean.values()] == [CLEAN, CLEAN, "leak", "leak"]
    assert [result.verdict for result in leaky.values()] == ["leak"] * 4
    assert {f.line for f in leaky["control"].findings} == {5}
    assert 6 in {f.line for f in leaky["address"].findings if f.kind == "address"}
    assert clean["data"].metrics["cross_checked"] > 0


@pytest.mark.parametrize(("platform", "cc"), EVERY_COMPILER)
@pytest.mark.parametrize("fpu", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_arguments_of_every_type_arrive(shop, platform, cc, fpu):
    types = ["u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64", "usize", "f32", "f64"]
    c = {"usize": "size_t", "f32": "float", "f64": "double"}
    names = [c.get(t) or (("u" if t[0] == "u" else "") + f"int{t[1:]}_t") for t in types]
    code = """#include <stddef.h>
    int64_t f({}, {}) {{ {} return v7 / (v5 | 1) + (int)(v9 * v10); }}""".format(
        ", ".join(f"{name} v{i}" for i, name in enumerate(names)),
        ", ".join(f"{name} *p{i}" for i, name in enumerate(names)),
        " ".join(f"*p{i} = v{i};" for i in range(len(names))),
    )
    args = [
        arg(f"v{i}", "secret", t, **({"range": [-999, 999]} if t[0] == "f" else {}))
        for i, t in enumerate(types)
    ]
    args += [arg(f"p{i}", "output", t, 1) for i, t in enumerate(types)]
    emulator = runner(shop.target(code, args, returns="i64", fpu=fpu), platform, cc)
    frames = emulator.call(emulator.inputs.sample(20))
    assert all((frames[f"p{i}"] == frames[f"v{i}"]).all() for i in range(len(types)))
    assert emulator.cross_check() > 0


def traces(emulator, values):
    frames = emulator.inputs.sample(len(values))
    frames["x"][:, 0] = values
    emulator.call(frames)
    ((_, made),) = emulator.record(frames)
    return {
        name: np.split(getattr(made, name).copy(), made.starts[1:-1])
        for name in ("fetch", "bus", "data")
    }


def test_neon_lanes_are_on_the_data_wires(shop):
    emulator = shop.assembled(
        "cortex-a9", "vdup.32 q9, r0; vshl.i32 q10, q9, #8; vst1.32 {q10}, [r1]; bx lr", ARGS
    )
    zero, ones = traces(emulator, [0, 0xFF])["data"]
    # Each of four lanes: its weight and its distance, as a result and then as an operand.
    assert (ones - zero)[:2].tolist() == [16 + 4 * 16, 8 + 3 * 16 + 4 * 16]
    assert len(ones) == 7


def test_a_secret_in_neon_registers_alone_is_found(shop):
    body = "vld1.32 {{d30, d31}}, [{}]\n vadd.i32 q14, q15, q15\n ldr r3, [r0]\n bx lr"
    for register, lines in (("r0", {7, 8, 9}), ("r1", {9})):
        text = assembly("cortex-a9", body.format(register))
        target = shop.target(text, (KEY | {"fixed": 0}, OUT), suffix=".S", platforms=["cortex-a9"])
        result = shop.one("tvla", target, platforms=["cortex-a9"], channels=["data"])
        assert {finding.line for finding in result.findings} - {10} == lines


@pytest.mark.parametrize(
    "condition",
    ["eq", "ne", "hs", "lo", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le"],
)
def test_an_a32_condition_changes_the_bus_and_not_the_path(shop, condition):
    emulator = shop.assembled(
        "cortex-a9", f"mov r2, #1; cmp r0, #5; str{condition} r2, [r1]; bx lr", ARGS
    )
    values = [0, 5, 9, 2**31, 2**32 - 1]
    frames, seen = emulator.inputs.sample(5), traces(emulator, values)
    frames["x"][:, 0] = values
    stored = emulator.call(frames)["buffer"][:, 0].astype(bool).tolist()
    assert set(stored) == {False, True}
    assert [bool(bus[2]) for bus in seen["bus"]] == stored
    assert [bool(data[2]) for data in seen["data"]] == stored
    assert len({fetch.tobytes() for fetch in seen["fetch"]}) == 1


def test_the_a9_runs_thumb_code_too(shop):
    body = """push {lr}; blx g; pop {pc}
        .code 16; .type g, %function; g: cmp r0, #0; it ne; strne r0, [r1]; bx lr"""
    seen = traces(shop.assembled("cortex-a9", body, ARGS, gcc_for("cortex-a9")), [0, 7])
    assert seen["fetch"][0].tolist() == seen["fetch"][1].tolist()
    assert [np.count_nonzero(bus) for bus in seen["bus"]] == [2, 3]


def test_rv64s_words_are_64_bits(shop):
    emulator = shop.assembled("rv64", "slli a2, a0, 40; sd a2, 0(a1); ret", ARGS)
    zero, ones = traces(emulator, [0, 0xFF])["data"]
    assert len(ones) == 3
    assert (ones - zero)[0] == 16 + 16


@pytest.mark.parametrize(
    ("platform", "body", "message"),
    [
        ("cortex-m0", "adds r1, #1; ldrh r2, [r1]", "unaligned"),
        ("cortex-m0", ".inst.w 0xfba02301", "cannot run `umull"),
        ("cortex-m3", ".inst.w 0xfb20f001", "`smuad r0, r0, r1`: it is no instruction"),
        ("cortex-m3", ".inst.w 0xee000a10", "`vmov s0, r0`: it is no instruction"),
        ("cortex-a9", ".inst 0xe730f110", "cannot run `udiv"),
        ("cortex-a9", "add r1, #8; vld1.32 {q0}, [r1:128]", "unaligned"),
        ("cortex-a9", "add r1, #20; vld1.32 {q0}, [r1]", "`buffer`, at byte 32"),
        ("rv64", "lw a2, 2(a1)", "unaligned"),
        ("rv64", "li a2, 1; slli a2, a2, 32; add a1, a1, a2; lw a2, 0(a1)", "invalid address 0x16"),
        ("rv64", "sd a0, 32(a1)", "wrote outside its buffer `buffer`"),
        ("rv64", ".word 0xf2050053", "fpu = true"),
        ("rv64", "ecall", "crashed at `ecall`"),
        ("rv64", "1: j 1b", "did not return"),
    ],
)
def test_what_a_core_would_refuse_is_an_error(shop, platform, body, message):
    emulator = shop.assembled(platform, f"{body}; {'ret' if platform == 'rv64' else 'bx lr'}", ARGS)
    with pytest.raises(KernelError, match=message):
        traces(emulator, [1])
