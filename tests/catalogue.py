"""For each built-in target: inputs at the extremes, and what its model makes of a call."""

import itertools
from functools import cache

import numpy as np
from models import generators, rings, samplers, standards
from support import runner

from leakbench.campaigns.studies.arguments import unshared
from leakbench.targets import list_targets

# A control has the code of the target that it is named after.
KERNELS = [target for target in list_targets() if not target.rtl and not target.is_control]
PROTECTED = [
    target
    for target in KERNELS
    if target.variant in ("constant-time", "masked", "isochronous") or "ntt-shuffled" in target.name
]
UNPROTECTED = [target for target in KERNELS if target not in PROTECTED]
_LEAST_BITS = {"knuth-yao": 0, "knuth-yao-lut": 8, "knuth-yao-shuffled": 8}


def _samples(name, call, parameters):
    tape = bytes(call["tape"])
    if name.startswith("cdt"):
        made = samplers.cdt(tape, **parameters)
    elif name.startswith("ziggurat"):
        made = samplers.ziggurat(tape, name.partition("-")[2], **parameters)
    else:
        made = samplers.knuth_yao(
            tape, _LEAST_BITS.get(name, parameters["precision"]), **parameters
        )
    made = list(itertools.islice(made, parameters["batch"]))
    return samplers.fisher_yates(made, call["random"]) if "shuffled" in name else made


def _rlwe(name, call, parameters):
    ct = name.endswith("-ct")
    if "keygen" in name:
        return rings.keygen(call["a"], call["tape"], ct, **parameters)
    if "encrypt" in name:
        return rings.encrypt(call["a"], call["p"], call["message"], call["tape"], ct, **parameters)
    return {"message": rings.decrypt(call["c1"], call["c2"], call["r2"])}


def _gadget(name, call):
    def numbers(words):
        return [sum((word >> i & 1) << j for j, word in enumerate(words)) for i in range(32)]

    def sliced(values):
        return [sum((value >> j & 1) << i for i, value in enumerate(values)) for j in range(16)]

    if name == "gadget-refresh":
        return {"x": call["x"]}
    if name == "gadget-and":
        return {"z": call["x"][0] & call["y"][0]}
    if name == "gadget-add":
        return {"sum": sliced(np.add(numbers(call["x"]), numbers(call["y"])).tolist())}
    if name == "gadget-a2b":
        return {"bits": sliced(call["shares"])}
    return {"sums": np.array(call["values"]) % 3329}


def _mldsa(name, call, parameters):
    if "decompose" in name:
        return standards.decompose(call["poly"], parameters["gamma2"])
    if "eta" in name:
        return {"out": standards.sample_eta(call["tape"], parameters["eta"])}
    transform = standards.mldsa_ntt_inverse if "inverse" in name else standards.mldsa_ntt
    return {"poly": transform(call["poly"])}


def expected(name, call, parameters):
    """Return the buffers that the call writes. Shares are recombined, in these and in `call`."""
    family = name.partition("-")[0]
    if family in ("cdt", "knuth", "ziggurat"):
        return {"out": _samples(name, call, parameters)}
    if family == "gauss":
        value = samplers.gauss(call["x"][0], early_exit="early" in name, **parameters)
        if "squaring" in name:
            value = samplers.gauss_by_squaring(
                call["x"][0], parameters["sigma"], parameters["precision"]
            )
        return {"out": [value >> 32 * i & 0xFFFFFFFF for i in range(len(call["out"]))]}
    if family == "ntt":
        transform = rings.inverse_ntt if name.endswith("inverse") else rings.ntt
        return {"poly": transform(call["poly"])}
    if family == "gadget":
        return _gadget(name, call)
    if family == "mldsa":
        return _mldsa(name, call, parameters)
    if family == "falcon":
        least = None if "leaky" in name else standards.SIGMA_MIN[parameters["degree"]]
        made = standards.samplerz(call["tape"], call["centres"], call["inverse_sigmas"], least)
        return {"out": [*made]}
    if family == "rlwe":
        return _rlwe(name, call, parameters)
    if family == "saber":
        return {"out": rings.saber(call["a"], call["s"])}
    if family == "lea":
        return {"out": generators.lea_ctr(call["key"], call["counter"], parameters["size"])}
    if family == "cshake256":
        return {"out": generators.cshake256(call["seed"], call["custom"], parameters["size"])}
    if name.startswith("mlkem-cbd"):
        return {"poly": samplers.cbd(call["tape"], parameters["eta"])}
    if name == "mlkem-decode-masked":
        return {"message": np.packbits(rings.compress(call["poly"], 1), bitorder="little")}
    if name.startswith("mlkem-ntt"):
        return {"poly": rings.mlkem_ntt(call["poly"])}
    return {"out": rings.compress(call["poly"], parameters["bits"])}


def _cdt_edges(parameters):
    """Every entry, and its neighbours, with both signs."""
    precision, fresh = parameters["precision"], parameters["sign"] == "fresh"
    table = samplers.cdt_table(parameters["sigma"], precision, parameters["tail_cut"])
    keys = [(entry + step) % 2**precision for entry in table for step in (-1, 0, 1)]
    return b"".join(
        key.to_bytes(precision // 8, "little") + bytes([i % 256] * fresh)
        for i, key in enumerate(keys)
    )


def _ziggurat_edges(parameters, rng):
    """Rounds at the corners of the top, second and bottom rectangles."""
    size = parameters["precision"] // 8
    ends = bytes(size), b"\xff" * size
    rounds = [
        bytes([r, flags]) + u + v
        for r in (0, 1, 255)
        for flags in (0, 3)
        for u in ends
        for v in ends
    ]
    # A round that takes a fast path leaves its height behind, so each gets a tape to itself.
    return [each + rng.bytes(64 * size * parameters["batch"]) for each in rounds]


def extremes(program, randoms):
    """Return frames: with every input at its ends, in turn and at random; then random ones."""
    manifest, rng = program.inputs.manifest, np.random.default_rng(0)
    name, parameters = manifest.name, manifest.parameters
    free = [a for a in manifest.args if a.role != "output" and not a.held_values]
    special = []
    if name.startswith("cdt"):
        edges, size = _cdt_edges(parameters), manifest.args[2].count
        special = [edges[at : at + size].ljust(size, b"\x55") for at in range(0, len(edges), size)]
    if name.startswith("ziggurat"):
        special, free = (
            [tape[: manifest.args[2].count] for tape in _ziggurat_edges(parameters, rng)],
            [],
        )
    if name.startswith(("falcon", "mldsa-sample")):  # these reject all of a tape of ones
        free = [argument for argument in free if argument.name != "tape"]
    frames = program.inputs.sample(4 + len(special) + randoms)
    for k, argument in enumerate(free):
        column = frames[argument.name]
        choices = [0, 1, k % 2, rng.integers(0, 2, argument.elements)]
        for frame, choice in enumerate(choices):
            column[frame] = np.array(argument.bounds)[choice]
    for frame, tape in enumerate(special, start=4):
        share(frames[frame : frame + 1], manifest, "tape", list(tape))
    return frames


def share(frames, manifest, name, values):
    """Give an argument these values in the frames, and keep its masks."""
    argument = next(each for each in manifest.args if each.name == name)
    last = argument.share_positions()[-1]
    frames[name][:, last] = 0
    masks = unshared(argument, frames).astype(np.int64)
    values = np.array(values)
    frames[name][:, last] = (
        (values - masks) % argument.modulus if argument.modulus else values ^ masks
    )


@cache
def _remembered(name, parameters, call):
    found = expected(name, {key: list(values) for key, values in call}, dict(parameters))
    return {key: np.ravel(values).tolist() for key, values in found.items()}


def assert_equals_model(program, frames):
    manifest = program.inputs.manifest
    name, parameters = manifest.name.partition("[")[0], tuple(manifest.parameters.items())
    before, after = (
        {a.name: unshared(a, each).reshape(len(frames), -1).tolist() for a in manifest.args}
        for each in (frames.copy(), program.call(frames))
    )
    for number in range(len(frames)):
        call = tuple((key, tuple(values[number])) for key, values in before.items())
        for key, values in _remembered(name, parameters, call).items():
            assert after[key][number] == values, f"`{key}` of {manifest.name}, frame {number}"


def check(name, platform, cc="zig", opt="O2", randoms=2, **parameters):
    program = runner(name, platform, cc, opt, **parameters)
    assert_equals_model(program, extremes(program, randoms))
    return program
