"""`simulate` gives the traces that tvla tests, with the right arguments and lines."""

import numpy as np
import pytest
from support import KEY, OUT, arg

from leakbench.analysis import TTest
from leakbench.campaigns import simulate
from leakbench.capture import arrays
from leakbench.capture.store import open_store
from leakbench.errors import InputError, LeakbenchError

MIX = """uint32_t f(uint32_t *key, const uint32_t *text, uint32_t scale, uint32_t *out) {
    for (int i = 0; i < 4; i++) out[i] = key[i] ^ text[i];
    key[0] += 1;
    return key[1] * scale;
}"""
MIX_ARGS = [KEY, arg("text", "public", count=4), arg("scale", "public", fixed=3), OUT]
BRANCH = """void f(const uint32_t *key, volatile uint32_t *out) {
    out[0] = 1;
    for (uint32_t i = key[0] & 7; i; i--)
        out[1] = i;
    out[2] = 2;
}"""


@pytest.mark.parametrize("code", [BRANCH, "void f(uint32_t *k, uint32_t *o) { o[0] = k[0]; }"])
def test_the_traces_are_those_that_tvla_stores(shop, code):
    target, settings = shop.target(code), {"seed": 5, "noise": 1.5}
    shop.tvla(target, traces=1500, store=True, channels="power", **settings)
    (path,) = (shop.path / "out/traces").glob("*.zarr")
    store, made = open_store(path), simulate(target, 1500, **settings)
    assert np.array_equal(made.labels, store.read("labels", slice(None)))
    assert np.array_equal(made.lengths, store.read("lengths", slice(None)))
    assert np.array_equal(made.traces, store.read("power", slice(None))[:, : made.lengths.max()])
    assert np.array_equal(made.traces, simulate(target, 1500, jobs=1, **settings).traces)


@pytest.mark.parametrize("platform", ["cortex-m4", "rv64"])
@pytest.mark.parametrize(
    ("secrets", "labels", "texts"),
    [("fixed-vs-random", {0, 1}, 1), ("fixed", {0}, 600), ("random", {1}, 600)],
)
def test_inputs_and_outputs_belong_to_their_trace(shop, platform, secrets, labels, texts):
    target = shop.target(MIX, MIX_ARGS, returns="u32")
    made = simulate(target, 600, secrets=secrets, platforms=platform)
    key, text, scale = (made.inputs[name] for name in made.inputs.dtype.names)
    assert np.array_equal(made.outputs["out"], key ^ text)
    assert np.array_equal(made.outputs["key"][:, 0], key[:, 0] + 1)
    assert np.array_equal(made.outputs["return"], key[:, 1] * scale)
    assert (set(made.labels), len(np.unique(text, axis=0))) == (labels, texts)
    assert len(np.unique(key, axis=0)) == made.labels.sum() + (0 in labels)


def test_inputs_are_as_prepare_left_them(shop):
    code = """void p(int c, uint64_t s, uint32_t *key, uint32_t *out) { key[0] = key[1] + 1; }
    void f(uint32_t *key, uint32_t *out) { out[0] = key[0]; }"""
    made = simulate(shop.target(code, prepare="p"), 50)
    assert np.array_equal(made.inputs["key"][:, 0], made.inputs["key"][:, 1] + 1)
    assert np.array_equal(made.outputs["out"][:, 0], made.inputs["key"][:, 0])


@pytest.mark.parametrize(("value", "lines"), [("key[0]", {4}), ("7", set())])
def test_a_t_test_on_the_arrays_finds_the_leaking_line(shop, value, lines):
    code = f"""void f(const volatile uint32_t *key, volatile uint32_t *out) {{
        out[1] = 1;
        out[0] = {value};
    }}"""
    made = simulate(shop.target(code, [KEY | {"fixed": 0}, OUT]), 1000)
    test = TTest()
    test.update(made.traces, made.labels)
    assert len(made.places) == made.traces.shape[1]
    assert {made.places[sample].line for sample in test.assess()[0].leaking} == lines


def test_each_trace_has_its_own_lines_where_paths_part(shop):
    made = simulate(shop.target(BRANCH), 40, secrets="random", opts="O0")
    rounds = made.inputs["key"][:, 0] & 7
    in_body = [sum(p.source == "out[1] = i;" for p in made.places_of(n)) for n in range(40)]
    assert np.array_equal(in_body, rounds * (max(in_body) // rounds.max()))
    assert [len(made.places_of(n)) for n in range(40)] == made.lengths.tolist()
    for trace, length in enumerate(made.lengths):
        assert not made.traces[trace, length:].any()
        pairs = zip(made.places, made.places_of(trace), strict=False)
        assert all(shared == own for shared, own in pairs if shared.line)
    assert {3, None} <= {place.line for place in made.places}


def test_a_library_routine_has_the_line_of_its_call(shop):
    code = "void f(const uint32_t *key, uint32_t *out) {\n out[0] = key[0] / (key[1] | 1);\n}"
    made = simulate(shop.target(code), 4, secrets="fixed", platforms="cortex-m0")
    assert sum(place.line == 3 for place in made.places) > 10
    assert all(place.file for place in made.places)


def test_a_design_and_a_kernel_for_another_core_need_no_platform():
    design = simulate("rtl-binary-search", 20)
    assert (design.traces.dtype, {place.line for place in design.places}) == (np.int32, {None})
    assert len(np.unique(design.outputs)) > 1
    assert simulate("ntt-neon", 2).traces.dtype == np.int16


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"platform": "rv64"}, "did you mean `platforms`"),
        ({"store": True}, "no setting `store`"),
        ({"platforms": "host"}, "host has no simulated traces"),
        ({"platforms": ["cwlite-arm"]}, "cwlite-arm has no simulated traces"),
        ({"platforms": 4}, "platforms"),
        ({"opts": ["O2", "Os"]}, "one value of `opts`"),
        ({"channels": ["data", "power"]}, "one value of `channels`"),
        ({"secrets": "fxed"}, "did you mean `fixed`"),
        ({"traces": 0}, "traces"),
        ({"traces": 10**9}, "more than the 8 GiB"),
        ({"target": "cdt-*"}, "simulate takes one"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        simulate(**{"target": "cdt-full-scan", "traces": 10} | settings)


def test_traces_that_outgrow_the_limit_are_refused(shop, monkeypatch):
    target = shop.target(BRANCH.replace("& 7", "& 1023"), [KEY | {"fixed": 0}, OUT])
    monkeypatch.setattr(arrays, "MAX_BYTES", 100_000)
    assert len(simulate(target, 200, secrets="fixed").traces) == 200
    with pytest.raises(InputError, match="need more than"):
        simulate(target, 200)


def test_a_call_that_crashes_raises(shop):
    code = "void f(uint32_t *key, uint32_t *out) { out[0] = *(uint32_t *)(uintptr_t)key[0]; }"
    with pytest.raises(LeakbenchError):
        simulate(shop.target(code), 10)
