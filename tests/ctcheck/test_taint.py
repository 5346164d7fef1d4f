"""The taint check, on leaky code and its clean twins."""

import pytest
from support import ARM_GCC, CLEAN, CORES, KEY, OUT, arg, assembly, gcc_for, sources, thumb

M4, M3, A9 = "cortex-m4", "cortex-m3", "cortex-a9"
HEAD = "void f(const uint32_t *key, volatile uint32_t *out)"


def taint(shop, target, platform=M4, cc="zig", **settings):
    return shop.one("taint", target, platforms=[platform], compilers=[cc], **settings)


def assembled(shop, platform, body, args=(KEY, OUT)):
    """The key's first word is loaded into r2 or a2 first."""
    whole = f"lw a2, 0(a0); {body}; ret" if platform == "rv64" else f"ldr r2, [r0]; {body}; bx lr"
    text = assembly(platform, whole.replace(";", "\n"))
    return taint(
        shop, shop.target(text, args, suffix=".S", platforms=[platform], fpu=True), platform
    )


USE = "cmp r3, #0; beq 1f; nop; 1:"  # a branch on r3


@pytest.mark.parametrize(
    ("platform", "body", "kind"),
    [
        (M4, f"mov r3, r2; {USE}", "branch"),
        (M4, f"mov r3, r2; movs r3, #0; {USE}", None),
        (M4, f"eor r3, r2, r2; {USE}", None),
        (M4, f"sub r3, r2, r2; {USE}", None),
        (M4, f"and r3, r2, #0; {USE}", None),
        (M4, f"lsl r3, r2, #8; uxtb r3, r3; {USE}", None),
        (M4, f"lsl r3, r2, #7; uxtb r3, r3; {USE}", "branch"),
        # Through memory, and overwritten there.
        (M4, f"strb r2, [r1, #1]; ldrh r3, [r1]; {USE}", "branch"),
        (M4, f"strb r2, [r1, #1]; ldrb r3, [r1]; {USE}", None),
        (M4, f"str r2, [r1]; str r1, [r1]; ldr r3, [r1]; {USE}", None),
        (M4, f"push {{r1, r2}}; pop {{r3, r12}}; {USE}", None),
        (M4, f"push {{r1, r2}}; pop {{r0, r3}}; {USE}", "branch"),
        # Through flags.
        (M4, f"lsls r2, #1; mov r3, #0; adc r3, r3, #0; {USE}", "branch"),
        (M4, "cmp r2, #5; movs r3, #1; bcs 1f; nop; 1:", "branch"),  # movs leaves the carry
        (M4, "cmp r2, #0; movs r3, #1; beq 1f; nop; 1:", None),
        (M4, "cmp r2, #0; it al; addal r1, #4; beq 1f; nop; 1:", "branch"),  # in IT, it sets none
        (M4, f"uadd8 r2, r2, r2; sel r3, r0, r1; subs r3, r0; {USE}", "branch"),
        (M4, f"uadd8 r2, r2, r2; sel r3, r0, r1; {USE}", None),  # neither pointer is null
        (M4, f"cmp r2, #1; mrs r3, apsr; {USE}", "branch"),
        (M4, "vmov s0, r2; vcmp.f32 s0, #0; vmrs apsr_nzcv, fpscr; beq 1f; nop; 1:", "branch"),
        # A comparison that the public bits decide.
        (M4, "orr r2, #0x80000000; cmp r2, #-1; bgt 1f; nop; 1:", None),
        (M4, "uxtb r2, r2; cmp r2, #256; bhs 1f; nop; 1:", None),
        (M4, "uxtb r2, r2; cmp r2, #255; bhs 1f; nop; 1:", "branch"),
        ("rv64", "srli a2, a2, 1; bgez a2, 1f; nop; 1:", None),
        ("rv64", "srli a2, a2, 1; bgtz a2, 1f; nop; 1:", "branch"),
        # Conditional execution.
        (M4, "cmp r2, #7; it eq; vmuleq.f32 s0, s0, s0", "latency"),
        (M4, "cmp r2, #0; ite eq; moveq r3, #1; addne r3, r2, r2; str r3, [r1]", None),
        (M4, f"movs r3, #0; cmp r2, #7; it eq; moveq r3, #1; {USE}", "branch"),  # it never runs
        (M4, "cmp r2, #7; it eq; ldreq r3, [r1]", "address"),
        (M4, "cmp r2, #7; it ne; strne r1, [r1]", "address"),
        (M4, "cmp r2, #7; it eq; udiveq r3, r1, r1", "latency"),
        (M4, "cmp r2, #7; it eq; bxeq lr", "branch"),
        (M4, "cmp r1, #0; it ne; strne r2, [r1]", None),
        (M3, "cmp r2, #7; it eq; mlaeq r3, r1, r1, r1", "latency"),
        (A9, "cmp r2, #7; moveq r3, #1; mulne r3, r1, r1", None),
        (A9, "cmp r2, #7; ldreq r3, [r1]", "address"),
        (A9, f"mov r3, #0; cmp r2, #7; moveq r3, #1; {USE}", "branch"),
        # Jumps.
        (M4, "cbz r2, 1f; nop; 1:", "branch"),
        (M4, "and r2, #1; tbb [pc, r2]; .byte 1, 2; nop", "address branch"),
        (M4, "and r2, #1; tbb [pc, r2]; .byte 1, 1", "address"),  # both entries lead to one place
        (M4, "and r2, #1; orr r2, lr, r2; push {r2}; pop {pc}", None),  # that bit is set anyway
        (
            M4,
            "and r2, #2; adr r3, 1f; add r3, r2; adds r3, #1; push {r3}; pop {pc}; .align 2; "
            "1: nop; nop",
            "branch",
        ),
        # DSP, FPU and NEON registers.
        (M4, f"smuad r3, r2, r1; {USE}", "branch"),
        (M4, f"pkhbt r3, r1, r2, lsl #16; uxth r3, r3; {USE}", None),
        (M4, f"vmov s9, r2; movs r2, #0; vmov r3, s9; {USE}", "branch"),
        (M4, f"vmov s9, r2; vmov s8, r1; vmov r3, r2, d4; {USE}", None),
        (A9, f"vdup.32 q9, r2; vmul.i32 q3, q9, q9; vmov.32 r3, d7[1]; {USE}", "branch"),
        (A9, f"vdup.32 q9, r2; veor q9, q9, q9; vmov.32 r3, d19[1]; {USE}", None),
        (A9, f"vmov d0, r2, r1; vadd.i32 d1, d0, d0; vmov.32 r3, d1[1]; {USE}", None),
        # Time by operand.
        (M4, "udiv r3, r2, r1", "latency"),
        (M4, "udiv r3, r0, r1; str r2, [r1]", None),
        (M4, "vmov s0, r2; vsqrt.f32 s0, s0", None),
        (A9, "vmov s0, r2; vsqrt.f32 s0, s0", "latency"),
        (M4, "umull r3, r0, r2, r2", None),
        (M3, "umull r3, r0, r2, r2", "latency"),
        (M3, "umlal r2, r3, r0, r1", None),  # only the sum is secret
        ("cortex-m0", "movs r3, #12; ands r2, r3; ldr r3, [r1, r2]", "address"),
        ("rv64", "beqz a2, 1f; nop; 1:", "branch"),
        ("rv64", "sltu a3, zero, a2; neg a3, a3; sw a3, 0(a1)", None),
        ("rv64", "andi a2, a2, 12; add a1, a1, a2; lw a3, 0(a1)", "address"),
        ("rv64", "srli a3, a2, 40; beqz a3, 1f; nop; 1:", "branch"),  # the sign is extended
        ("rv64", "lwu a2, 0(a0); srli a3, a2, 40; beqz a3, 1f; nop; 1:", None),
        ("rv64", "remu a3, a1, a2", "latency"),
        ("rv64", "fmv.d.x fa0, a2; li a2, 0; fmv.x.d a3, fa0; beqz a3, 1f; nop; 1:", "branch"),
    ],
)
def test_assembly(shop, platform, body, kind):
    result = assembled(shop, platform, body)
    assert (result.verdict, {f.kind for f in result.findings}) == (
        ("leak", set(kind.split())) if kind else (CLEAN, set())
    )


@pytest.mark.parametrize(
    ("platform", "body", "named"),
    [
        (M4, "msr psp, r2", "msr psp, r2"),
        (A9, "mrc p15, 0, r3, c13, c0, 2", "mrc p15"),
        ("rv64", "amoadd.w a3, a2, (a1)", "amoadd.w"),
    ],
)
def test_an_unknown_instruction_is_named(shop, platform, body, named):
    result = assembled(shop, platform, body)
    assert (result.verdict, named in result.reason, ".S:" in result.reason) == (
        "inconclusive",
        True,
        True,
    )


@pytest.mark.parametrize("platform", CORES)
def test_a_branch_for_one_key_in_2_to_the_32_with_all_that_it_shows(shop, platform):
    code = """
    __attribute__((noinline)) void inner(uint32_t x, volatile uint32_t *out) {
        if (x == 0x12345678) {
            out[0] = 1;
            out[1] = 2;
            out[2] = 3;
            out[3] = 4;
            out[0] = 5;
            out[1] = 6;
        }
    }
    void f(const uint32_t *key, volatile uint32_t *out, const uint32_t *other) {
        inner(other[1], out);
        out[0] = key[0];
    }"""
    target = shop.target(code, [KEY, OUT, arg("other", "secret", count=2)])
    result = taint(shop, target, platform, gcc_for(platform))
    finding = result.findings[0]
    assert (result.verdict, result.simulated, finding.secrets) == ("leak", True, ["other"])
    assert [(place.function, place.line) for place in finding.stack] == [("inner", 4), ("f", 14)]
    assert finding.instruction.startswith(("b", "c.b"))
    assert {each["other"][8:] == "78563412" for each in finding.witness} == {False, True}
    unsolved = taint(shop, target, platform, gcc_for(platform), solver_seconds=0)
    assert [line.line for line in unsolved.never_executed] == [5, 6, 7, 8, 9, 10]


@pytest.mark.parametrize("platform", CORES)
@pytest.mark.parametrize("type", ["uint32_t", "uint64_t"])
def test_a_division_is_found_as_an_instruction_or_a_routine(shop, platform, type):
    code = (
        f"{HEAD} {{\n out[0] = (({type})key[0] << 20) / (out[1] + 7);\n out[2] = ({type})out[3] "
        f"/ (out[1] + 9);\n}}"
    )
    result = taint(
        shop, shop.target(code), platform, "zig" if type == "uint32_t" else gcc_for(platform)
    )
    assert [(f.kind, f.line) for f in result.findings] == [("latency", 3)]


@pytest.mark.parametrize(
    ("statement", "include"),
    [
        ('LB_DECLASSIFY(bit, "it is announced")', "leakbench.h"),
        ("VALGRIND_MAKE_MEM_DEFINED(&bit, sizeof bit)", "valgrind/memcheck.h"),
        ("ct_unpoison(&bit, sizeof bit)", "ctgrind.h"),
    ],
)
def test_a_declassified_value_raises_nothing_and_is_listed(shop, statement, include):
    code = (
        f"#include <{include}>\n{HEAD} {{\n uint32_t bit = key[0] & 1;\n {statement};\n out[bit] "
        f"= 1;\n out[key[1] & MASK] = 2;\n}}"
    )
    clean, leaky = (
        shop.run(
            shop.target(code, defines={"MASK": mask}),
            checks=["ctgrind", "taint"],
            platforms=["host", M4, "rv64"],
        ).results
        for mask in (0, 1)
    )
    assert [(r.verdict, [d.line for d in r.declassified]) for r in clean] == [(CLEAN, [5])] * 3
    assert all(r.declassified[0].reason in statement for r in clean)
    assert [sources(result) for result in leaky] == [{"out[key[1] & MASK] = 2;"}] * 3


def test_what_the_code_marks_as_secret_is_followed(shop):
    code = (
        f"#include <valgrind/memcheck.h>\n{HEAD} {{ uint32_t x = out[0]; out[1] = *key; "
        f"VALGRIND_MAKE_MEM_UNDEFINED(&x, 4); out[x & 3] = 0; }}"
    )
    ctgrind, followed = shop.run(shop.target(code), checks=["ctgrind", "taint"]).results
    assert (ctgrind.verdict, followed.findings[0].secrets) == (
        "leak",
        ["bytes that the code marks"],
    )


def test_a_secret_that_is_never_read_or_a_crash_is_not_clean(shop):
    assert taint(shop, shop.target(f"{HEAD} {{ out[0] = 1; }}")).verdict == "inconclusive"
    assert taint(shop, shop.target(f"{HEAD} {{ out[9] = *key; }}")).verdict == "error"
    by_value = shop.target(
        "uint32_t f(uint32_t a, uint32_t key) { return a; }",
        [arg("a", "public"), arg("key", "secret")],
    )
    assert taint(shop, by_value).verdict == "inconclusive"


def test_gnus_assembler_takes_over_from_clangs(shop, monkeypatch):
    target = shop.target(
        assembly(
            M4, "ldr r2, [r0]\n eor r2, r2, r2, ror 22-7\n vpush.w {s16}\n vpop.w {s16}\n bx lr"
        ),
        suffix=".S",
        fpu=True,
    )
    assert taint(shop, target).verdict == CLEAN
    monkeypatch.setenv("PATH", "")
    assert f"is used if {ARM_GCC} is on PATH" in taint(shop, target).reason


def test_a_conditional_return_is_a_finding_and_later_uses_of_the_stack_are_none(shop):
    inner = (
        "push {r4, lr}; sub sp, #8; ldr r2, [r0]; cmp r2, #0; itt pl; addpl sp, #8; poppl {r4, pc}"
    )
    outer = "push {r4, lr}; bl 1f; str r1, [sp]; pop {r4, pc}"
    body = f"{outer}; 1: {inner}; add sp, #8; pop {{r4, pc}}"
    result = shop.one("taint", shop.target(thumb(body.replace("; ", "\n")), suffix=".S"))
    assert sources(result) == {"addpl sp, #8", "poppl {r4, pc}"}
