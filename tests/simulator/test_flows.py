"""No bit that can change with a secret escapes the tracker, in any instruction that it knows.

Each instruction runs on registers, flags and memory with a few secret bits, and all are then saved.
"""

import numpy as np
import pytest
from instructions import lines_for
from support import arg, assembly, gcc_for, runner

from leakbench.ctcheck.emulated_tracker import tracker_for

WORDS = 256  # of the state: registers, then memory from word 128
MORE = {
    "cortex-m4": """adcs r0, r1, r2; sbcs r0, r0; rsbs r0, r1, #0; lsrs r0, r1, #5; asrs r0, r1
        lsrs r0, r1; ands r0, r1, r2, lsr #7; rrxs r0, r1; rev16 r0, r1; sbfx r0, r1, #3, #7
        sxtb r0, r1; subs r0, r1, r2; cmp r0, #200; sel r0, r1, r2; msr apsr_nzcvq, r1
        it hi\\addhi r0, r1; ite ge\\movge r0, #1\\movlt r1, r2; it vs\\cmpvs r0, r1
        itt eq\\addeq r0, r1\\addseq r2, r3, r4; it mi\\ldrmi r0, [r6]
        vcmp.f32 s0, s1\\vmrs apsr_nzcv, fpscr; cmp r0, r1\\it gt\\movgt r2, #1
        cmp r0, r1\\it lt\\movlt r2, #1; subs r0, r1\\it ls\\movls r2, #1
        cmp r0, r1\\movs r3, r4\\it le\\movle r2, #1; adds r0, r1\\it hi\\movhi r2, #1""",
    "cortex-a9": """rsc r0, r1, r2; movs r0, r1, lsr r2; mvns r0, r1, rrx; eorcs r0, r1, r2
        cmple r0, r1; umulls r0, r1, r2, r3; mlas r0, r1, r2, r3; vmovmi.f32 s0, s1
        vsub.i32 q0, q1, q1; vbic q0, q1, q2; vadd.i64 q0, q1, q2""",
    "aarch64": """cmp w0, #200\\cset w2, hi; subs x0, x1, x2\\csel x3, x4, x5, le
        fcmp s0, s1\\cset w0, mi; tst x0, #0x100\\csetm x1, ne; sqshl v0.8h, v1.8h, v2.8h""",
    "rv64": """sll a0, a1, a2; srlw a0, a1, a2; slliw a0, a1, 9; sraiw a0, a1, 3; or a0, a1, a2
        xori a0, a1, 77; subw a0, a1, a2; negw a0, a1; slti a0, a1, 5; snez a0, a1; lb a0, 3(s1)
        fmv.w.x fa0, a1; fmv.x.w a0, fa1; flt.d a0, fa1, fa2; flw fa0, 4(s1)
        slt a0, a1, a2; sltiu a0, a1, 20; seqz a0, a1; sgtz a0, a1; sltz a0, a1""",
}
CALLER = f"""
void run(uint32_t *state, uint32_t *saved, const uint32_t *start);
void f(const uint32_t *key, const uint32_t *mask, uint32_t *start, uint32_t *saved) {{
    static uint32_t state[{WORDS}] __attribute__((aligned(16)));
    for (int i = 0; i < {WORDS}; i++) start[i] ^= key[i] & mask[i];
    run(state, saved, start);
}}"""


def arm_program(platform, lines):
    """r10 is the state, r11 where it is saved next, and r12 its start."""
    vectors = ["d0-d15", "d16-d31"][: 1 + (platform == "cortex-a9")]

    def copy(to, source):
        return (
            f"mov r0, {source}; mov r1, {to}; mov r2, #{WORDS}; 1: ldr r3, [r0], #4; str r3, "
            "[r1], #4; subs r2, #1; bne 1b"
        )

    def floats(verb):
        return "add r6, r10, #64; " + "; ".join(f"v{verb} r6!, {{{each}}}" for each in vectors)

    before = (
        f"{copy('r10', 'r12')}; {floats('ldm')}; ldr r0, [r10, #40]; msr apsr_nzcvqg, r0; "
        f"ldm r10, {{r0-r5, r8, r9}}; add r6, r10, #768; mov r7, #4"
    )
    after = (
        f"stm r10, {{r0-r5, r8, r9}}; mrs r0, apsr; str r0, [r10, #40]; {floats('stm')}; "
        f"{copy('r11', 'r10')}; add r11, #{4 * WORDS}"
    )
    steps = "; ".join(f"bl before; {line}; bl after" for line in lines)
    return (
        f"push {{r4-r11, lr}}; mov r10, r0; mov r11, r1; mov r12, r2; {steps}; pop {{r4-r11, "
        f"pc}}; before: {before}; bx lr; after: {after}; bx lr"
    )


def aarch64_program(platform, lines):
    """x10 is the state, x11 where it is saved next, and x12 its start."""

    def copy(to, source):
        return (
            f"mov x0, {source}; mov x1, {to}; mov x2, #{WORDS // 2}; 1: ldr x3, [x0], #8; "
            "str x3, [x1], #8; sub x2, x2, #1; cbnz x2, 1b"
        )

    def each(verb):
        pairs = (f"{verb}p x{i}, x{i + 1}, [x10, #{8 * i}]" for i in (0, 2, 4))
        return "; ".join([*pairs, f"add x6, x10, #128; {verb}1 {{v0.2d-v3.2d}}, [x6]"])

    tests = ["eq", "hs", "mi", "vs", "hi", "ge", "gt"]
    flags = "; ".join(f"cset w0, {c}; strb w0, [x10, #{64 + i}]" for i, c in enumerate(tests))
    steps = "; ".join(f"bl before; {line}; bl after" for line in lines)
    return (
        f"mov x13, x30; mov x10, x0; mov x11, x1; mov x12, x2; {steps}; ret x13; "
        f"before: {copy('x10', 'x12')}; {each('ld')}; cmp x4, x5; add x6, x10, #768; mov x7, #4; "
        f"ret; after: {each('st')}; {flags}; {copy('x11', 'x10')}; add x11, x11, #{4 * WORDS}; ret"
    )


def riscv_program(platform, lines):
    """t3 is the state, t4 where it is saved next, and t5 its start. s1 is kept in t2."""
    names = ["a0", "a1", "a2", "a3", "t0", "t1", "t6", "fa0", "fa1", "fa2", "fa3", "ft8", "ft11"]

    def copy(to, source):
        return (
            f"mv a0, {source}; mv a1, {to}; li a2, {WORDS // 2}; 1: ld a3, (a0); sd a3, (a1); "
            "addi a0, a0, 8; addi a1, a1, 8; addi a2, a2, -1; bnez a2, 1b"
        )

    def each(verb):
        return "; ".join(
            f"{'f' * (name[0] == 'f')}{verb} {name}, {8 * i}(t3)" for i, name in enumerate(names)
        )

    steps = "; ".join(f"call before; {line}; call after" for line in lines)
    return (
        f"mv a7, ra; mv t2, s1; mv t3, a0; mv t4, a1; mv t5, a2; {steps}; mv s1, t2; jr a7; "
        f"before: {copy('t3', 't5')}; {each('ld')}; addi s1, t3, 768; ret; "
        f"after: {each('sd')}; {copy('t4', 't3')}; addi t4, t4, {4 * WORDS}; ret"
    )


@pytest.mark.parametrize("platform", MORE)
def test_every_bit_that_can_change_is_followed(shop, platform):
    lines = lines_for(platform) + [
        line.strip() for line in MORE[platform].replace("\n", ";").split(";")
    ]
    lines = [
        line
        for line in lines
        if not any(word in line for word in ("sp", "push", "pop", "s11", "r6}", "strbeq"))
    ]
    # Those use the stack, or lose a pointer. A store under a secret condition is itself a finding.
    body = {"rv64": riscv_program, "aarch64": aarch64_program}.get(platform, arm_program)(
        platform, lines
    )
    text = assembly(platform, body.replace(";", "\n").replace("\\", "\n"))
    shop.write(
        "run.S", text.replace("f:", "run:", 1).replace(" f\n", " run\n").replace(" f,", " run,")
    )
    args = [
        arg(name, role, count=WORDS)
        for name, role in (("key", "secret"), ("mask", "public"), ("start", "public"))
    ]
    args.append(arg("saved", "output", count=WORDS * len(lines)))
    target = shop.target(CALLER, args, sources=["kernel0.c", "run.S"], fpu=True)
    emulator, rng, marked = (
        runner(target, platform, gcc_for(platform)),
        np.random.default_rng(0),
        [],
    )
    for _ in range(12):
        frames = emulator.inputs.sample(6)
        words = rng.integers(0, 2**32, (4, WORDS), dtype=np.uint32)
        # Half of the words are public. The others have some secret bits, or a few.
        frames["mask"] = (
            words[0] & words[1] & rng.choice([0, 0, 2**32 - 1, 0x01010101], WORDS).astype(np.uint32)
        )
        frames["start"] = words[2] & rng.choice([2**32 - 1, 0x0F0F0F0F, 31], WORDS).astype(
            np.uint32
        )
        tracker, start = tracker_for(emulator), emulator.address_of("saved")
        for i in range(len(frames)):
            assert emulator.attempt(frames[i : i + 1], tracker=tracker).failure is None
        bits = np.array(
            [tracker.secret_bits(start + i) for i in range(frames["saved"][0].nbytes)], np.uint8
        )
        secret = bits.view(np.uint32).reshape(len(lines), WORDS)
        changed = np.bitwise_or.reduce(frames["saved"] ^ frames["saved"][0]).reshape(secret.shape)
        assert not [
            line for line, missed in zip(lines, changed & ~secret, strict=True) if missed.any()
        ]
        marked.append(np.unpackbits(bits).mean())
    assert 0.02 < np.mean(marked) < 0.12  # so it has not simply marked everything
    assert all(emulator.code[address].effect.understood for address in emulator.followed)
