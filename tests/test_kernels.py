"""The built-in kernels equal independent models, on the host and in the emulator."""

import models
import numpy as np
import pytest
from support import ARM_GCC, CLEAN, runner

from leakbench.errors import KernelError
from leakbench.targets.tables import cdt_table, generated_files

BUILDS = [
    ("host", "zig", "O2"),
    ("host", "gcc", "O3"),
    ("cortex-m4", "zig", "O2"),
    ("cortex-m4", "zig", "O0"),
    ("cortex-m4", ARM_GCC, "Os"),
]
every_build = pytest.mark.parametrize("where", BUILDS, ids="-".join)


def test_the_tables_are_what_the_generator_gives():
    files = generated_files()
    assert len(files) == 2
    for path, text in files.items():
        assert path.read_text() == text, f"{path.name} is stale: run `make gen`"


def test_the_cdt_table():
    table = cdt_table("8.5", 64, "9.06")
    assert (len(table), table[0], table[1]) == (78, 0, 0x0C03E454A0198F51)
    assert table == models.cdt()


@every_build
@pytest.mark.parametrize("name", ["cdt-binary-search", "cdt-full-scan"])
def test_samplers(name, where):
    table, program = models.cdt(), runner(name, *where)
    # Every entry and its neighbours, then random keys.
    keys = [(entry + step) % 2**64 for entry in table for step in (-1, 0, 1)]
    edges = b"".join(key.to_bytes(8, "little") + bytes([i % 256]) for i, key in enumerate(keys))
    frames = program.inputs.sample(30)
    tapes = frames["tape"].reshape(-1)
    tapes[: len(edges)] = list(edges)
    frames["tape"] = tapes.reshape(30, -1)
    expected = models.gaussian_samples(tapes.tobytes(), table)
    assert {abs(sample) for sample in expected} >= {0, 1, 70, 77}
    assert program.call(frames)["out"].ravel().tolist() == expected


@pytest.mark.parametrize("platform", ["host", "cortex-m4"])
def test_running_out_of_tape_is_counted(platform):
    program = runner("cdt-full-scan", platform)
    frames = program.inputs.sample(4)
    frames["tape_size"][:3] = 143
    with pytest.raises(KernelError, match=r"returned 15 in 3 of 4 calls.*expects 16"):
        program.call(frames)


@every_build
@pytest.mark.parametrize("name", ["ntt-reference", "ntt-sams2"])
def test_ntts(name, where):
    program = runner(name, *where)
    frames = program.inputs.sample(8)
    frames["poly"][:4] = [[0] * 256, [7680] * 256, [0, 7680] * 128, [0] * 255 + [1]]
    expected = [models.ntt(poly) for poly in frames["poly"].tolist()]
    assert program.call(frames)["poly"].tolist() == expected


@every_build
def test_the_masked_ntt(where):
    program = runner("ntt-masked", *where)
    frames = program.inputs.sample(3)

    def unmasked(shared):
        return (shared["poly"].astype(np.int64).reshape(-1, 2, 256).sum(axis=1) % 7681).tolist()

    assert unmasked(program.call(frames)) == [models.ntt(poly) for poly in unmasked(frames)]


def test_the_masked_ntt_passes_first_order_power_with_20000_traces(shop):
    result = shop.one("tvla", "ntt-masked", channels=["power"], traces=20_000)
    assert (result.verdict, result.metrics["fixed_values"]) == (CLEAN, 2)
