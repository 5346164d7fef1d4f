"""Seeded random instructions of every set do in Unicorn what their lifted form says."""

import random

import pytest
from single_step import Stepper, encodings, mnemonic_of

from leakbench.simulator.cores import CORES
from leakbench.simulator.isa.effect import Z

# Each core in each of its states, and how many mnemonics at least the search must lift exactly.
SETS = {
    ("cortex-m0", True): 60,
    ("cortex-m3", True): 130,
    ("cortex-m4", True): 230,
    ("cortex-m33", True): 230,
    ("cortex-a9", False): 700,
    ("cortex-a9", True): 700,
    ("aarch64", False): 300,
    ("rv32", False): 80,
    ("rv64", False): 100,
}
PARTS = "registers", "flags", "next address", "accesses", "stored bytes"


def disagreement(stepper, instruction, rng):
    """Return what differs between the lifted instruction and Unicorn's, if anything does."""
    for _ in range(4):
        words, status = stepper.random_state(rng, instruction.effect)
        ours = stepper.lifted(instruction, words, status)
        theirs = ours and stepper.in_unicorn(words, status, ours[-1])
        if ours and not theirs:
            return "Unicorn refuses it"
        for part, a, b in zip(PARTS, ours or (), theirs or (), strict=False):
            if a != b:
                return part
    return None


def missed_flow(stepper, instruction, rng):
    """Say whether an opaque instruction writes or reads what it is not known to."""
    effect = instruction.effect
    written = [to for to, _ in effect.writes]
    for _ in range(3):
        (words, status), (others, other_status) = (stepper.random_state(rng, effect) for _ in "ab")
        if not (found := stepper.in_unicorn(words, status)):
            return None
        after, flags, *_ = found
        if any(after[i] != word for i, word in enumerate(words) if i not in written):
            return "writes"
        others = [words[i] if i in effect.inputs else word for i, word in enumerate(others)]
        reads_flags = any(slot >= Z for slot in effect.inputs) or instruction.condition != 14
        again, flags_again, *_ = stepper.in_unicorn(others, status if reads_flags else other_status)
        first, second = dict(enumerate(after)) | flags, dict(enumerate(again)) | flags_again
        if instruction.condition == 14 and any(first.get(i) != second.get(i) for i in written):
            return "reads"
    return None


def wrongly_lifted(platform, thumb, seed, tries):
    """Return the instructions that disagree with Unicorn, and the mnemonics that are exact."""
    core, rng = CORES[platform], random.Random(seed)
    stepper, wrong, exact = Stepper(core, thumb), [], set()
    for code, found in encodings(core, thumb, rng, tries):
        if found.unicorn_lacks or not found.effect.understood or found.text == "it":
            continue
        compare = disagreement if found.effect.exact else missed_flow
        # Capstone ignores some reserved bits, which no assembler sets wrongly and Unicorn checks.
        if (what := compare(stepper, stepper.place(code), rng)) and all(
            compare(stepper, stepper.place(other), rng) for other in stepper.synonyms(code)
        ):
            wrong.append(f"{found.text} ({code.hex()}): {what}")
        elif found.effect.exact:
            exact.add(mnemonic_of(found))
    return wrong, exact


@pytest.mark.slow
@pytest.mark.parametrize(("platform", "thumb"), SETS)
def test_random_encodings(platform, thumb):
    tries = 12_000 if platform == "cortex-a9" else 5000  # NEON has the most mnemonics
    wrong, exact = wrongly_lifted(platform, thumb, 0, tries)
    assert not wrong
    assert len(exact) > SETS[platform, thumb] / 2


@pytest.mark.long
@pytest.mark.parametrize(("platform", "thumb"), SETS)
def test_many_random_encodings(platform, thumb):
    wrong, exact = wrongly_lifted(platform, thumb, 1, 300_000)
    assert not wrong
    assert len(exact) >= SETS[platform, thumb]
