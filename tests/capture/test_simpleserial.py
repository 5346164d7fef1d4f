"""Campaigns on a user's own SimpleSerial firmware, on the virtual bench."""

import struct
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from bench import after_trace, inject, main_store, with_crosstalk
from mixer import CHIP, recovered
from support import ARM_GCC, CLEAN, arg, command, toml_value

from leakbench.campaigns import analyze_traces, calibrate, estimate_campaign, make_campaign
from leakbench.capture.boards.simpleserial.factory import SimpleSerialFactory
from leakbench.capture.boards.virtual.bench import VirtualMicrocontroller
from leakbench.capture.boards.virtual.openadc import OpenAdc
from leakbench.capture.boards.virtual.target import Target
from leakbench.errors import InputError
from leakbench.targets import load_target
from leakbench.targets.platforms.boards import BOARDS

pytestmark = pytest.mark.xdist_group("simpleserial")
SOURCE = Path(__file__).with_name("simpleserial_firmware.c")
ARGS = [
    arg("key", "secret", count=2, fixed=0),
    arg("text", "public"),
    arg("sum", "output", count=1),
]
KEY, GO = {"command": "k", "send": "key"}, {"command": "p", "send": "text", "reply": "sum"}


@cache
def compiled(version, mode, folder):
    elf = folder / f"{version}-{mode}.elf"
    flags = ["-mcpu=cortex-m4", "-mthumb", "-Os", "-nostdlib", "-fno-tree-loop-distribute-patterns"]
    flags += ["-Wl,--section-start=.vectors=0x8000000,-Ttext=0x8000100,-Tbss=0x20000000,-e,reset"]
    subprocess.run(
        [ARM_GCC, *flags, f"-DVERSION={version[0]}", f"-DMODE={mode}", SOURCE, "-o", elf],
        check=True,
    )
    subprocess.run(["arm-none-eabi-objcopy", "-O", "ihex", elf, f"{elf}.hex"], check=True)
    return Path(f"{elf}.hex").read_text()


def manifest(shop, version="1.1", mode="LEAKS", args=ARGS, **table):
    shop.write("own.hex", compiled(version, mode, shop.path.parent))
    table = {"version": version, "hex": "own.hex", "chip": "stm32f3", "commands": [KEY, GO]} | table
    table = {key: value for key, value in table.items() if value is not None}
    keys = {"name": "own", "args": args, "simpleserial": table}
    return shop.write("own.toml", "".join(f"{k} = {toml_value(v)}\n" for k, v in keys.items()))


def run(shop, target, **settings):
    return shop.one("tvla", target, **{"scope": "virtual", "traces": 120, "noise": 1.0} | settings)


def stored(shop, column, name, count):
    store = main_store(shop)
    (at,) = (field["offset"] for field in store.provenance["fields"] if field["name"] == name)
    return store.read(column, slice(None))[:, at:][:, : 4 * count].copy().view("<u4")


@pytest.mark.parametrize(("mode", "verdict"), [("LEAKS", "leak"), ("QUIET", CLEAN)])
@pytest.mark.parametrize(("version", "model"), [("1.1", "lite"), ("2.1", "husky")])
def test_the_twins(shop, version, model, mode, verdict):
    """The clean twin's reply depends on the key, and is computed right after the trigger falls."""
    result = run(shop, manifest(shop, version, mode), scope_model=model)
    assert (result.verdict, result.simulated) == (verdict, True), result.text
    assert "120 simulated traces of command p" in result.summary
    for limit in ("No control has shown", "is taken to bracket the whole operation"):
        assert (limit in result.summary) == (verdict == CLEAN)
    assert (result.metrics["controls"], "control_max_t" in result.metrics) == (2, True)
    keys, text = stored(shop, "inputs", "key", 2), stored(shop, "inputs", "text", 1)[:, 0]
    assert np.array_equal(stored(shop, "outputs", "sum", 1)[:, 0], keys[:, 0] + keys[:, 1] + text)
    assert np.array_equal(keys.any(axis=1), main_store(shop).read("labels", slice(None)))
    (again,) = analyze_traces(main_store(shop).path, shop.path / "again").results
    assert (again.verdict, "No control has shown" in again.summary) == (verdict, True)


def test_a_length_that_depends_on_the_key_is_a_leak(shop):
    result = run(shop, manifest(shop, mode="SLOW"), noise=64.0, control_every=0)
    assert (result.verdict, result.findings[0].kind) == ("leak", "timing")


@pytest.mark.parametrize(
    ("mode", "words"), [("PULSE", "high for only"), ("TWICE", "rises more than once")]
)
def test_a_trigger_that_brackets_nothing_must_be_declared(shop, mode, words):
    usual = {"scope_model": "husky", "samples": 600, "control_every": 0}
    assert words in run(shop, manifest(shop, mode=mode), **usual).reason
    result = run(shop, manifest(shop, mode=mode, trigger_brackets=False), **usual)
    assert (result.verdict, "cover only the 600 samples" in result.summary) == ("leak", True)
    assert "may only be its reply" in result.findings[0].detail


@pytest.mark.parametrize("clears", [True, False], ids=["as built", "count not cleared"])
def test_the_reply_is_no_leak_however_long_the_trace(shop, monkeypatch, clears):
    arm = OpenAdc._arm

    def keeping_the_count(scope):
        before = scope.sweep.trigger_samples if scope.sweep else 0
        arm(scope)
        scope.sweep.trigger_samples = 0 if clears else before

    monkeypatch.setattr(OpenAdc, "_arm", keeping_the_count)
    result = run(shop, manifest(shop, mode="QUIET"), samples=2000, control_every=0)
    assert (result.verdict, result.metrics["most_cycles"] < 200) == (CLEAN, True), result.text


def test_failures_that_depend_on_the_key_are_never_clean(shop):
    result = run(shop, manifest(shop, mode="FAILS"), control_every=0)
    (again,) = analyze_traces(main_store(shop).path, shop.path / "again").results
    for each in (result, again):
        assert (each.verdict, "0 traces of the fixed class" in each.reason) == (
            "inconclusive",
            True,
        )


def test_a_nano_needs_a_length(shop):
    target = manifest(shop, baud=39_000)
    assert "tells how long the operation lasts" in run(shop, target, scope_model="nano").reason
    result = run(shop, target, scope_model="nano", samples=120, control_every=0)
    assert (result.verdict, result.metrics["most_cycles"]) == ("leak", None)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["1.1", "2.1"])
def test_faults_and_resuming_change_no_trace(shop, monkeypatch, version):
    target, settings = manifest(shop, version), {"control_every": 0}
    calm = run(shop, target, **settings)
    expected = {name: main_store(shop).read(name, slice(None)) for name in main_store(shop).columns}
    (shop.path / "out").rename(shop.path / "calm")
    made = inject(
        monkeypatch, 0.03, ["time-out", "missed trigger", "bad CRC", "stale reply", "hung"]
    )
    run(shop, target, traces=70, **settings)
    result = run(shop, target, **settings)
    assert (result.metrics["max_t"], min(made[kind] for kind in made if kind != "USB") > 0) == (
        calm.metrics["max_t"],
        True,
    )
    for name, values in expected.items():
        assert np.array_equal(main_store(shop).read(name, slice(None)), values), name
    with pytest.raises(InputError, match=r"`\[simpleserial\] table` was"):
        run(shop, manifest(shop, version, commands=[KEY, KEY, GO]), **settings)


@pytest.mark.parametrize("version", ["1.1", "2.1"])
def test_parts_a_key_that_is_set_once_and_a_long_reply(shop, monkeypatch, version):
    args = [ARGS[0] | {"vary": "never", "fixed": [5, 6]}, ARGS[1] | {"vary": "by-class"}, ARGS[2]]
    commands = [
        {"command": "k", "send": ["key[1:]", "key[0:1]"], "once": True},
        GO,
        {"command": "l", "reply": "table", "trigger": True},
    ]
    target = manifest(
        shop, version, args=[*args, arg("table", "output", "u8", 120)], commands=commands
    )
    inject(monkeypatch, 0.05, ["hung"])
    assert run(shop, target, traces=30, control_every=0).metrics["resets"]
    assert np.array_equal(stored(shop, "outputs", "sum", 1), stored(shop, "inputs", "text", 1) + 11)
    assert (stored(shop, "outputs", "table", 30).view(np.uint8) == np.arange(120)).all()


def test_a_board_that_is_already_flashed(shop, monkeypatch):
    def holding_firmware(factory, acquisition):
        settings = acquisition.platform_settings.model_copy(update={"flash": False})
        return VirtualMicrocontroller(
            BOARDS["cwlite-arm"], "lite", settings, 0, shop.path / "own.hex"
        )

    target = manifest(shop, hex=None, chip=None)
    assert "needs the firmware's `hex` file" in run(shop, target).reason
    monkeypatch.setattr(SimpleSerialFactory, "_open_bench", holding_firmware)
    monkeypatch.setattr(VirtualMicrocontroller, "flash", None)
    result = run(shop, target, scope="usb", control_every=0)
    assert (result.verdict, result.simulated, "firmware" in result.metrics) == (
        "leak",
        False,
        False,
    )


def test_a_dead_probe_is_never_clean(shop, monkeypatch):
    after_trace(monkeypatch, 0, lambda levels: 0 * levels)
    result = run(shop, manifest(shop))
    assert (result.verdict, "showed only noise" in result.reason) == ("inconclusive", True)


def test_a_set_up_that_sees_the_class_gives_no_leak(shop, monkeypatch):
    with_crosstalk(monkeypatch)
    result = run(shop, manifest(shop, mode="QUIET"))
    assert (result.verdict, "in both classes fails" in result.reason) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("version", "keys", "words"),
    [
        ("1.1", {"commands": [KEY | {"command": "K"}, GO]}, "Command K got no answer"),
        ("2.1", {"commands": [KEY | {"command": "K"}, GO]}, "K got the status 0x01 (Invalid"),
        ("2.1", {"commands": [KEY, GO | {"subcommand": 0, "command": 9}]}, "0x09 got the status"),
        ("1.1", {"commands": [KEY, {"command": "f"}, GO]}, "Command f got the status 0x21"),
        ("1.1", {"commands": [KEY, GO | {"reply_command": "c"}]}, "Command p got 'r"),
        ("2.1", {"commands": [KEY, GO | {"reply_command": "c"}]}, "Command p got '"),
        ("1.1", {"commands": [KEY | {"with_length": True}, GO]}, "Command k got no answer"),
        ("1.1", {"baud": 9600}, "does not reply"),
        ("1.1", {"mode": "CHATTY"}, "After command k came '>'"),
        ("1.1", {"commands": [GO, KEY]}, "sees no trigger"),
        ("1.1", {"chip": "STM32F4"}, "The virtual board stopped at the instruction at 0x8000"),
        ("1.1", {"chip": "SAM4S"}, "does not lie in the flash of the virtual SAM4S"),
    ],
)
def test_firmware_that_is_not_as_described(shop, version, keys, words):
    result = run(shop, manifest(shop, version, timeout=0.05, **keys))
    assert (result.verdict, words in result.reason) == ("error", True), result.text


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"commands": [GO]}, "no command sends, up to the trigger, element 0 of `key`"),
        ({"commands": [GO | {"trigger": True}, KEY]}, "element 0 of `key`"),
        ({"commands": [KEY | {"send": "key[:1]"}, GO]}, "element 1 of `key`"),
        ({"commands": [KEY, {"command": "p", "send": "text"}]}, "no command receives element 0"),
        ({"commands": [KEY | {"once": True}, GO]}, "`key` varies from trace to trace"),
        ({"commands": [KEY, GO | {"once": True}]}, "sent for each trace"),
        ({"commands": [KEY | {"send": "kye"}, GO]}, "did you mean `key`"),
        ({"commands": [KEY | {"send": "key[1:3]"}, GO]}, "no part of the 2 elements"),
        ({"commands": [KEY | {"send": ["key"] * 32}, GO]}, "256 bytes, and the limit"),
        ({"commands": [KEY | {"reply": "text"}, GO]}, "a reply fills outputs alone"),
        ({"commands": [KEY | {"command": "key"}, GO]}, "give one letter"),
        ({"commands": [KEY | {"subcommand": 1}, GO]}, "only version 2.1"),
        ({"chip": None}, "it chooses the programmer"),
        ({"chip": "PIC"}, "STM32F0"),
        ({"hex": "other.hex"}, "is no file"),
    ],
)
def test_a_wrong_table_is_refused(shop, keys, words):
    with pytest.raises(InputError, match=words):
        load_target(manifest(shop, **keys))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: "\ufeff" + text.lower().replace("\n", " \r\n") + "\r\n", None),
        (lambda text: text[: len(text) // 2].rpartition("\n")[0], "end-of-file record"),
        (lambda text: text.replace(":10", ":11", 1), "no Intel HEX file"),
        (lambda text: "", "holds no firmware"),
    ],
)
def test_a_hex_file_as_people_have_it(shop, change, words):
    target = manifest(shop)
    first = run(shop, target, traces=4, control_every=0)
    shop.write("own.hex", change((shop.path / "own.hex").read_text()))
    result = run(shop, target, traces=4, control_every=0)
    assert words in result.reason if words else result.metrics == first.metrics


@pytest.mark.slow
def test_the_commands(shop):
    target = manifest(shop, "2.1")
    (estimate,) = estimate_campaign(make_campaign([target], checks=["tvla"]), shop.path / "out")
    assert "a length that is assumed" in estimate.how
    done = command(
        "doctor",
        "--platform",
        "simpleserial",
        "--target",
        target,
        "--scope",
        "virtual",
        cwd=shop.path,
    )
    assert (done.returncode, "it replies as described" in done.stdout) == (0, True)


def test_a_virtual_stm32f4_has_random_numbers_and_names_a_peripheral_that_it_lacks():
    board = next(each for each in BOARDS.values() if each.chip == "STM32F4")
    start = board.memory.flash_start
    # ldr r0, =RNG_DR; ldr r1, [r0]; ldr r0, =CRYP_CR; ldr r1, [r0]
    code = struct.pack("<4H2I", 0x4801, 0x6801, 0x4801, 0x6801, 0x50060808, 0x50060000)
    target = Target(board)
    target.flash(struct.pack("<2I", 0x20001000, start + 9) + code)
    target.boot()
    assert (target.fault.pc, "0x50060000" in target.chip.bus_fault) == (start + 14, True)
    target.close()


@pytest.mark.slow
def test_its_store_calibrates_a_function_that_begins_long_after_the_trigger(shop):
    chip = shop.write("chip.toml", CHIP)
    own = manifest(shop, mode="MIXES")
    run(shop, own, traces=300, control_every=0, leakage=chip, noise=3.0)
    with pytest.raises(InputError, match="a function in its ELF file"):
        calibrate(own, main_store(shop).path, shop.path / "fit.toml")
    args = [*ARGS[:2], arg("out", "output", count=4)]
    elf = str(shop.path.parent / "1.1-MIXES.elf")
    mix = shop.target("", args, function="mix", sources=[elf], platforms=["cortex-m4"])
    recovered(calibrate(mix, main_store(shop).path, shop.path / "fit.toml").model)
