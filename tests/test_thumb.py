"""The decoder's account of each instruction, against what the instruction does in Unicorn."""

import random

import pytest
import unicorn
from support import ARM_GCC, built, thumb

from leakbench.targets.platforms import PLATFORMS

INSTRUCTIONS = """
adds r0, r1; adds r0, #1; add r0, r1; add r0, sp, #4; sub sp, #8; adcs r0, r1; sbc r0, r1, r2
lsls r0, r1; lsls r0, r1, #3; lsl r0, r1, r2; rrx r0, r1; rors r0, r1; muls r0, r1; negs r0, r1
mvns r0, r1; movs r0, r1; mov r8, r1; movt r0, #1; movw r0, #1; ands r0, r1; orn r0, r1, r2, lsl #3
bics r0, r1; eors r0, r1; orrs r0, r1; bfi r0, r1, #1, #3; bfc r0, #1, #3; ubfx r0, r1, #2, #9
mla r0, r1, r2, r3; mls r0, r1, r2, r3; umull r0, r1, r2, r3; smull r0, r1, r2, r3
umlal r0, r1, r2, r3; smlal r0, r1, r2, r3; umaal r0, r1, r2, r3; smlalbb r0, r1, r2, r3
smlald r0, r1, r2, r3; smlsldx r0, r1, r2, r3; smlabb r0, r1, r2, r3; smlawt r0, r1, r2, r3
smlad r0, r1, r2, r3; smlsd r0, r1, r2, r3; smmla r0, r1, r2, r3; smuadx r0, r1, r2
smulwb r0, r1, r2; pkhbt r0, r1, r2, lsl #16; pkhtb r0, r1, r2, asr #16; ssat r0, #31, r1
usat16 r0, #15, r1; uadd16 r0, r1, r2; usub8 r0, r1, r2; qadd r0, r1, r2; usada8 r0, r1, r2, r3
uxtb r0, r1, ror #8; sxtah r0, r1, r2; rev r0, r1; rbit r0, r1; clz r0, r1; sdiv r0, r1, r2
udiv r0, r1, r2; cmp r0, r1; tst r0, #4; teq r0, r1; cmn r0, r1; mrs r0, apsr; nop; dmb
ldr r0, [r6], #4; ldr r0, [r6, #4]!; ldrh r0, [r6, r7, lsl #1]; ldrsh r0, [r6], #2; ldr r0, [sp, #4]
ldrsb r0, [r6, r7]; ldrb r0, [r6, #1]!; ldrb r0, [r6], #1; ldrsh r0, [r6, #2]!; ldrh r0, [r6], #2
strb r0, [r6], #1; strh r0, [r6, #2]!; strh r0, [r6], #-2; str r0, [r6, #-4]!; str r0, [r6, r7]
ldrd r0, r1, [r6], #8; ldrd r0, r1, [r6, #8]!; strd r0, r1, [r6, #8]!; strd r0, r1, [r6], #8
strd r0, r1, [r6]; ldr r0, [sp], #4; str r0, [sp, #-4]!; ldm r6, {r0, r6}; ldm r6!, {r1, r2}
ldm r6, {r1, r2, r9}; ldmdb r6!, {r1, r2}; stm r6!, {r1, r2}; stmdb r6, {r1, r2}; push {r4, lr}
pop {r4, r8}; push {r4}; ldrex r0, [r6]; pld [r6]
vmov s0, r0; vmov r0, s1; vmov r0, r1, d1; vmov d1, r0, r1; vmov s2, s3, r0, r1; vmov r0, r1, s2, s3
vmov.f32 s0, s5; vmov.f32 s0, #1.0; vldr d0, [r6]; vstr s0, [r6, #4]; vldm r6!, {s0-s2}
vstmdb r6!, {d0-d1}; vpush {d8-d9}; vpop {s16-s17}; vadd.f32 s0, s1, s2; vmla.f32 s0, s1, s2
vfnma.f32 s0, s1, s2; vcmp.f32 s0, s1; vcvt.f32.s32 s0, s1; vneg.f32 s0, s1
"""
CORE = PLATFORMS["cortex-m4"].core
RAM, BASE, INDEX, SP = 0x2000_0000, 6, 7, 13


def execute(code, registers):
    """Return the registers afterwards, and the memory accesses, in words."""
    machine = unicorn.Uc(CORE.arch, CORE.mode)
    machine.ctl_set_cpu_model(CORE.model)
    machine.mem_map(0, 4096)
    machine.mem_write(0, code)
    machine.mem_map(RAM, 4096)
    machine.mem_write(RAM, random.Random(0).randbytes(4096))
    accesses = []
    machine.hook_add(
        unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE,
        lambda _, kind, at, size, value, __: accesses.extend([(at, value)] * -(-size // 4)),
    )
    machine.reg_write_batch(list(zip(CORE.registers, registers, strict=True)))
    machine.emu_start(1, len(code))
    return list(machine.reg_read_batch(CORE.registers)), accesses


def random_registers(rng):
    floats = [0x3F00_0000 | rng.getrandbits(24) for _ in range(32)]
    registers = [rng.getrandbits(32) for _ in range(15)] + floats
    registers[BASE], registers[SP] = (RAM + 4 * rng.randrange(100, 900) for _ in range(2))
    registers[INDEX] = 4 * rng.randrange(16)
    return registers


def test_every_register_that_matters_is_known(shop):
    lines = [line.strip() for line in INSTRUCTIONS.strip().replace("\n", ";").split(";")]
    target = shop.target(thumb("\n".join(lines)), suffix=".S", fpu=True)
    made, rng = built(target, "cortex-m4", ARM_GCC), random.Random(1)
    address = made.entry
    for line in lines:
        instruction = CORE.decode(made.program.read(address, 4), address, True)
        code = made.program.read(address, instruction.size)
        address += instruction.size
        read, written = ({r for beat in instruction.beats for r in beat[i]} for i in (0, 1))
        changed = set()
        for _ in range(200):  # a result may equal the old value
            before = random_registers(rng)
            after, accesses = execute(code, before)
            changed |= {r for r, value in enumerate(after) if value != before[r]}
            if changed == written:
                break
        assert changed == written, line
        assert len(instruction.beats) == max(len(accesses), 1), line

        others = [
            before[r] if r in read else value for r, value in enumerate(random_registers(rng))
        ]
        again, accesses_again = execute(code, others)
        assert [again[r] for r in written] == [after[r] for r in written], line
        assert accesses_again == accesses, line


@pytest.mark.parametrize(("mask", "count"), [(0x8, 1), (0x4, 2), (0xC, 2), (0xA, 3), (0x7, 4)])
def test_the_length_of_an_it_block(mask, count):
    assert CORE.decode(bytes([0x10 | mask, 0xBF]), 0, False).conditional == count
