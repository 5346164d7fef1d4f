"""The Verilog samplers equal the C kernels, keep their handshake, and take a fixed time."""

import re
import struct
import zlib
from functools import cache
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from Crypto.Hash import cSHAKE256
from rtl_support import (
    BINARY_SEARCH,
    GENERATOR,
    MERGE_EXCHANGE,
    PUBLISHED_CYCLES,
    RTL,
    SEEDED,
    Offer,
    SimulatedCW305,
    build,
    kernel_samples,
    simulate,
    sort,
    squeeze,
    synthesise,
    verilate,
    words_of,
)

from leakbench.capture.rtl.cw305.registers import Registers
from leakbench.targets.tables.cdt import Cdt

# On one worker, which then compiles Verilator's library once.
pytestmark = pytest.mark.xdist_group("hardware")

SAMPLERS = [MERGE_EXCHANGE, BINARY_SEARCH]
USUAL = Cdt(batch=13)
# The tail cut leaves the last entries equal, and the batch is larger than the table.
REPEATING = Cdt(sigma=1.5, precision=128, tail_cut=20, batch=37, sign="key")
SMALLEST = Cdt(sigma=1, tail_cut=2, batch=1)
FURTHER = [
    Cdt(batch=1, sign="key"),
    Cdt(batch=160),
    Cdt(sigma=3.33, batch=32),  # both the table and the memory fill their addresses
    Cdt(sigma=3.33, batch=33, precision=256, tail_cut=9.42),
    Cdt(precision=128, batch=7),
    Cdt(sigma=215, tail_cut=7.99, batch=250, precision=192),
]


def label(family):
    return f"{family.batch}x{family.precision}x{family.depth}-{family.sign}"


def families(quick, slow, long=()):
    cases = [*quick, *(pytest.param(family, marks=pytest.mark.slow) for family in slow)]
    cases += [pytest.param(family, marks=pytest.mark.long) for family in long]
    return pytest.mark.parametrize("family", cases, ids=label)


def tape_of(family, keys, rng):
    """Return whole batches with these keys, and random ones to fill the last."""
    size, fresh = family.precision // 8, family.sign == "fresh"
    tape = b"".join(key.to_bytes(size, "little") + rng.bytes(1)[:fresh] for key in keys)
    return tape + rng.bytes(family.sizes()["tape_size"])[: -len(tape) % family.sizes()["tape_size"]]


@cache
def hard_tape(family):
    """Batches of equal keys; every entry and its neighbours, twice; and five random batches."""
    rng, table, top = np.random.default_rng(0), family.table(), 2**family.precision
    equal = [key for key in (0, top - 1, table[1], table[-1]) for _ in range(family.batch)]
    edges = [(entry + step) % top for entry in table for step in (-1, 0, 1)]
    shuffled = [edges[i] for i in rng.permutation(len(edges))]
    tape = tape_of(family, equal + edges + shuffled, rng)
    return tape + rng.bytes(5 * family.sizes()["tape_size"])


def offers_of(family, tape, spare=0, **stalls):
    """Give each batch the words that hold its bytes and have not been given yet."""
    size, words = family.sizes()["tape_size"], words_of(tape)
    ends = [-(-end // 4) for end in range(0, len(tape) + 1, size)]
    return [Offer(words[a:b] + [0] * spare, **stalls) for a, b in pairwise(ends)]


def samples_of(outcomes):
    return [sample for outcome in outcomes for sample in outcome.samples]


@pytest.mark.parametrize("top", sorted(path.stem for path in RTL.rglob("*.v")))
def test_every_module_is_clean_by_itself(top):
    assert verilate(top, Cdt(), "--lint-only").is_dir()


@pytest.mark.parametrize("top", SAMPLERS)
@families([Cdt(batch=65536)], [Cdt(sigma=2000, batch=2, precision=256, sign="key")])
def test_the_samplers_are_clean_at_large_sizes(top, family):
    assert verilate(top, family, "--lint-only").is_dir()


@pytest.mark.slow
@pytest.mark.parametrize("top", SAMPLERS)
@families([USUAL, REPEATING, SMALLEST], FURTHER[2:3], [*FURTHER[:2], *FURTHER[3:]])
def test_a_sampler_equals_its_kernel_in_a_fixed_time(top, family):
    tape = hard_tape(family)
    outcomes = simulate(top, family, offers_of(family, tape))
    assert samples_of(outcomes) == kernel_samples(top, family, tape)
    assert {abs(sample) for sample in samples_of(outcomes)} >= {0, 1, family.depth - 1}
    # Spare bytes save a batch a word, so its time may depend on its number modulo 4.
    assert all(len({outcome.cycles for outcome in outcomes[k::4]}) == 1 for k in range(4))
    if top == MERGE_EXCHANGE and (family.precision, family.depth) == (64, 78):
        published = PUBLISHED_CYCLES[max(n for n in PUBLISHED_CYCLES if n <= family.batch)]
        assert outcomes[0].cycles <= published


def test_the_repeating_table_repeats():
    assert len(set(REPEATING.table())) < REPEATING.depth - 2


@pytest.mark.parametrize("top", SAMPLERS)
@families([USUAL, REPEATING, SMALLEST], [])
@pytest.mark.parametrize(("tape_stall", "dout_stall"), [(0, 0), (80, 0), (0, 90), (50, 50)])
@pytest.mark.slow
def test_back_pressure_and_the_initial_state_change_nothing(top, family, tape_stall, dout_stall):
    tape = hard_tape(family)[-5 * family.sizes()["tape_size"] :]
    offers = offers_of(family, tape, spare=3, tape_stall=tape_stall, dout_stall=dout_stall)
    for seed in range(1, 6):
        outcomes = simulate(top, family, offers, seed)
        assert samples_of(outcomes) == kernel_samples(top, family, tape)
        assert [o.words_taken for o in outcomes] == [len(offer.words) - 3 for offer in offers]


@pytest.mark.parametrize("top", SAMPLERS)
@families([SMALLEST, USUAL], [])
def test_a_reset_at_any_cycle_leaves_nothing_behind(top, family):
    size = family.sizes()["tape_size"]
    lost, tape = hard_tape(family)[-size:], hard_tape(family)[-2 * size : -size]
    (whole,) = simulate(top, family, [Offer(words_of(tape))])
    assert whole.samples == kernel_samples(top, family, tape)
    # Of a long run: both ends, and a stride that meets both phases of the sorter.
    cycles = range(1, whole.cycles + 1)
    cuts = sorted({*cycles[:140], *cycles[::37], *cycles[-25:]})
    offers = [
        offer
        for cut in cuts
        for offer in (Offer(words_of(lost), cut=cut), Offer(words_of(tape)), Offer([], cut=1))
    ]
    outcomes = simulate(top, family, offers)
    assert [outcome.cycles for outcome in outcomes[::3]] == cuts
    assert outcomes[1::3] == [whole] * len(cuts)


@pytest.mark.slow
def test_a_batch_of_512_is_within_the_published_cycles():
    family = Cdt(batch=512)
    tape = np.random.default_rng(0).bytes(family.sizes()["tape_size"])
    (outcome,) = simulate(MERGE_EXCHANGE, family, offers_of(family, tape))
    assert outcome.samples == kernel_samples(MERGE_EXCHANGE, family, tape)
    assert outcome.cycles <= PUBLISHED_CYCLES[512]


def test_the_sorter_writes_the_same_pairs_whatever_the_data():
    rng = np.random.default_rng(0)
    inputs = [range(512), range(512, 0, -1), *(rng.integers(top, size=512) for top in (2, 2**32))]
    runs = [sort(words) for words in inputs]
    assert [after for _, _, after in runs] == [sorted(words) for words in inputs]
    cycles, pairs, _ = runs[0]
    assert all(run[:2] == (cycles, pairs) for run in runs)
    # Knuth's counts of comparisons and of rounds.
    assert (len(pairs), cycles) == (9727, 2 * (9727 + 45))


def test_the_generator_gives_nists_example_3_and_goes_on():
    bench = build(GENERATOR, Cdt(), "generator_bench.cpp")
    stream = cSHAKE256.new(bytes(range(4)), b"Email Signature").read(4 * 150)
    for stall in (0, 60):
        # The resets fall in the middle of a block, and in the permutation after one.
        example, block, long = (data for _, data in squeeze(bench, [16, 34, 150], stall))
        assert example.hex() == (
            "d008828e2b80ac9d2218ffee1d070c48b8e4c87bff32c9699d5b6896eee0edd1"
            "64020e2be0560858d9c00c037e34a96937c561a74c412bb4c746469527281c8c"
        )
        assert (block, long) == (stream[:136], stream)


@pytest.mark.slow
@pytest.mark.parametrize(("seed_size", "custom_size"), [(0, 0), (135, 31), (136, 32), (200, 130)])
def test_the_generator_pads_any_length(seed_size, custom_size):
    rng = np.random.default_rng(0)
    seed, custom = (rng.bytes(200)[:size] for size in (seed_size, custom_size))
    parameters = {}
    for name, text in {"SEED": seed, "CUSTOM": custom}.items():
        literal = f"{8 * max(len(text), 1)}'h{text.hex() or 0}"
        parameters |= {f"{name}_BYTES": len(text), name: literal}
    ((_, data),) = squeeze(build(GENERATOR, Cdt(), "generator_bench.cpp", **parameters), [80])
    assert data == cSHAKE256.new(seed, custom).read(320)


def test_the_seeded_sampler_takes_its_tape_from_the_generator():
    tape = cSHAKE256.new(bytes(range(4)), b"leakbench").read(5 * USUAL.sizes()["tape_size"])
    outcomes = simulate(SEEDED, USUAL, [Offer([], cut=150), *[Offer([], dout_stall=30)] * 5])
    assert samples_of(outcomes) == kernel_samples(MERGE_EXCHANGE, USUAL, tape)


@pytest.mark.long
def test_the_records_lie_in_block_ram():
    family = Cdt(batch=160)
    cells = synthesise(MERGE_EXCHANGE, family)
    # A true dual-port RAMB18 is 18 bits wide, and a record is 74.
    assert cells["RAMB18E1"] + 2 * cells["RAMB36E1"] >= 5
    assert not [name for name in cells if name.startswith(("RAM32", "RAM64", "RAM128", "LD"))]
    assert sum(count for name, count in cells.items() if name.startswith("FD")) < 768


IDENTITY, STATUS, GO, RESET, SAMPLES, TAPE = 0, 1, 2, 3, 0x1000, 0x2000
# Both buffers span several registers, and the tape ends within a word.
ON_BOARD = Cdt(sigma=3.33, batch=35)


def write(target, register, data):
    for page, at in enumerate(range(0, len(data), 128)):
        target.fpga_write(register + page, list(data[at : at + 128]))


def read(target, register, size):
    pages = enumerate(range(0, size, 128))
    return b"".join(target.fpga_read(register + page, min(128, size - at)) for page, at in pages)


def status(target):
    return struct.unpack("<3I", read(target, STATUS, 12))


def command(target, register):
    """Return the runs and cycles of STATUS, once the board is no longer busy."""
    write(target, register, b"\1")
    for _ in range(10_000):
        busy, *rest = status(target)
        if not busy:
            return tuple(rest)
    pytest.fail("the board stays busy")


def board_samples(target, family):
    return np.frombuffer(read(target, SAMPLES, 4 * family.batch), "<i4").tolist()


@pytest.mark.parametrize("top", SAMPLERS)
@families([ON_BOARD], [SMALLEST, REPEATING])
@pytest.mark.parametrize(("seed", "megahertz"), [(1, 7.37), (2, 49.1), (3, 131)])
def test_the_cw305_gives_the_kernels_samples(top, family, seed, megahertz):
    size, width = family.sizes()["tape_size"], family.precision // 8
    checksum = zlib.crc32(b"".join(entry.to_bytes(width, "little") for entry in family.table()))
    with SimulatedCW305(top, family, megahertz, seed) as board:
        target = board.target()
        assert struct.unpack("<4s7I", read(target, IDENTITY, 32)) == (
            *(b"LBGS", 2, top == BINARY_SEARCH, family.batch, family.precision, family.depth),
            *(family.sign == "key", checksum),
        )
        assert command(target, RESET) == (0, 0)
        edges, high = board.trigger_edges, board.trigger_cycles
        for run in (1, 2, 3):
            tape = np.random.default_rng(run).bytes(size)
            (alone,) = simulate(top, family, [Offer(words_of(tape))])
            write(target, TAPE, tape)
            assert command(target, GO) == (run, alone.cycles)
            assert board_samples(target, family) == kernel_samples(top, family, tape)
            assert read(target, TAPE, size) == tape
            assert board.trigger_edges - edges == run
            assert board.trigger_cycles - high == run * alone.cycles


@pytest.mark.parametrize("megahertz", [1, 50])
def test_the_cw305_runs_without_its_usb_clock_and_has_a_known_leak(megahertz):
    tape = np.random.default_rng(0).bytes(ON_BOARD.sizes()["tape_size"])
    identity = 2, 1, ON_BOARD.batch, ON_BOARD.precision, ON_BOARD.depth, ON_BOARD.sign == "key"
    with SimulatedCW305(BINARY_SEARCH, ON_BOARD, megahertz, latency=4) as board:
        bench = SimpleNamespace(wait=lambda seconds: board.idle(100))
        driver = Registers(board.target(), bench, (*identity, ON_BOARD.checksum()))
        driver.reset()
        driver.load(tape)
        for leaks in (False, True, False):
            edges, leaking = board.trigger_edges, board.leaking_cycles
            bench.wait = lambda seconds, edges=edges: (
                board.idle(100),
                pytest.fail("it did not wait") if board.trigger_edges > edges else None,
            )
            with driver.running(leaks, 1):
                board.idle(1000)
                assert board.trigger_edges == edges + 1
            bench.wait = lambda seconds: board.idle(100)
            cycles, samples = driver.finish(ON_BOARD.batch)
            assert samples.tolist() == kernel_samples(BINARY_SEARCH, ON_BOARD, tape)
            assert board.leaking_cycles - leaking == leaks * -(-cycles // 2)


def test_the_cw305_ignores_writes_that_are_out_of_place():
    tape = np.random.default_rng(0).bytes(ON_BOARD.sizes()["tape_size"])
    with SimulatedCW305(MERGE_EXCHANGE, ON_BOARD) as board:
        target = board.target()
        command(target, RESET)
        write(target, TAPE, tape + b"\xff" * 1024)  # past the end of the memory, too
        for register in (IDENTITY, STATUS, 4, 0x800 + GO, SAMPLES + GO):
            write(target, register, b"\xff" * 128)
        assert status(target) == (0, 0, 0)
        write(target, GO, b"\1")
        write(target, TAPE, bytes(len(tape)))
        assert status(target) == (1, 0, 0)
        runs, cycles = command(target, GO)
        board.idle(2 * cycles)
        assert (runs, status(target)) == (1, (0, 1, cycles))
        assert read(target, TAPE, 1024) == tape.ljust(1024, b"\0")
        samples = np.array(kernel_samples(MERGE_EXCHANGE, ON_BOARD, tape), "<i4").tobytes()
        assert read(target, SAMPLES, 1024) == samples.ljust(1024, b"\0")


@pytest.mark.parametrize("megahertz", [7.37, 131])
def test_the_cw305_recovers_from_a_reset_at_any_cycle(megahertz):
    tape = np.random.default_rng(0).bytes(ON_BOARD.sizes()["tape_size"])
    with SimulatedCW305(BINARY_SEARCH, ON_BOARD, megahertz) as board:
        target = board.target()
        command(target, RESET)
        write(target, TAPE, tape)
        _, cycles = command(target, GO)
        for wait in [*range(30), *range(cycles, cycles + 30)]:
            write(target, GO, b"\1")
            board.idle(wait)
            assert command(target, RESET) == (0, 0)
            edges = board.trigger_edges
            assert command(target, GO) == (1, cycles)
            assert board.trigger_edges == edges + 1
            assert board_samples(target, ON_BOARD) == kernel_samples(BINARY_SEARCH, ON_BOARD, tape)


def test_the_cw305_refuses_a_tape_that_its_bus_cannot_address():
    verilate("lb_cw305_top", Cdt(batch=65536, precision=128, sign="key"), "--lint-only")
    with pytest.raises(AssertionError, match="the_tape_exceeds_1_MiB"):
        verilate("lb_cw305_top", Cdt(batch=65536, precision=128), "--lint-only")


def test_every_port_of_the_cw305_has_a_pin_and_the_bus_is_where_newae_has_it():
    from chipwhisperer.capture.targets.CW305 import FPGAIO

    constraints = (RTL / "cw305/lb_cw305.xdc").read_text()
    placed = re.findall(r"PACKAGE_PIN (\w+) +\[get_ports \{?(\w+(?:\[\d+\])?)", constraints)
    pins = {port: pin for pin, port in placed}
    declared = re.findall(
        r"(?:input|output|inout) +wire +(?:\[(\d+):0\])? *(\w+)",
        (RTL / "cw305/lb_cw305_top.v").read_text(),
    )
    ports = {
        f"{name}[{bit}]" if top else name
        for top, name in declared
        for bit in range(int(top or 0) + 1)
    }
    assert set(pins) == ports
    assert len(set(pins.values())) == len(placed)
    nets = {"usb_rdn": "USBRD", "usb_wrn": "USBWR", "usb_cen": "USBCE"}
    nets |= {f"usb_addr[{bit}]": f"USB_A{bit}" for bit in range(21)}
    nets |= {f"usb_data[{bit}]": f"USB_D{bit}" for bit in range(8)}
    assert {port: FPGAIO.FPGA_PIN_NAMES[pins[port]] for port in nets} == nets


@pytest.mark.slow
def test_the_cw305_synthesises():
    cells = synthesise("lb_cw305_top", Cdt(batch=160), BINARY_SEARCH=1)
    assert (cells["IOBUF"], cells["ODDR"], cells["BUFG"]) == (8, 1, 2)
    assert cells["RAMB18E1"] + cells["RAMB36E1"] >= 1
