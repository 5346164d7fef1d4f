"""The kernels' C can be lifted into a product: it links together, wipes, and asserts its ranges."""

import subprocess

import catalogue
import numpy as np
import pytest
from support import arg, runner

from leakbench.errors import KernelError
from leakbench.targets import load_target
from leakbench.targets.manifests.inheritance import read_extended
from leakbench.targets.sources import INCLUDE_DIR

STACK_WORDS = 2048
SPILLED = {"gauss-exp-ct": 48, "ziggurat-isochronous": 112}  # bytes; these run out of registers
# The function behind the macro has a frame where the kernel's were, and copies what is there.
READ_STACK = """#include "{header}"
__attribute__((noinline)) static void read_stack(uint32_t *to) {{
    volatile uint32_t below[{words}];
    __asm__ volatile("" : : "r"(below) : "memory");
    for (int i = 0; i < {words}; i++) to[i] = below[i];
}}
#define then_read_stack({names}, to) __extension__({{ {call}; read_stack(to); {result}; }})
"""


def test_only_variable_time_functions_end_in_vartime():
    for target in catalogue.KERNELS:
        leaky = target.variant in ("leaky", "hardened") or target.name == "knuth-yao-shuffled"
        names = filter(None, [target.function, target.window])
        assert {name.endswith("_vartime") for name in names} == {leaky}, target.name


@pytest.mark.slow
def test_all_kernels_link_into_one_library(tmp_path):
    sources = {path for target in catalogue.KERNELS for path in target.sources_in("c", "assembly")}
    folders = {INCLUDE_DIR, *(t.resolve(d) for t in catalogue.KERNELS for d in t.include_dirs)}
    flags = ["-shared", "-fPIC", "-Wl,--no-undefined", *(f"-I{folder}" for folder in folders)]
    done = subprocess.run(
        ["cc", *flags, *sources, "-o", tmp_path / "all.so"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")


def secret_bytes_left(shop, name, cflags=()):
    """Return how many bytes of the stack depend on the inputs, after a call has returned."""
    target = load_target(name)
    names = ", ".join(f"a{i}" for i in range(len(target.args)))
    call, result = f"{target.function}({names})", "(void)0"
    if target.returns:
        call, result = f"size_t made = {call}", "made"
    text = READ_STACK.format(
        header=target.header_path, words=STACK_WORDS, names=names, call=call, result=result
    )
    manifest = shop.extended(
        name,
        header=str(shop.write("read_stack.h", text)),
        function="then_read_stack",
        args=[*read_extended(target.path)[0]["args"], arg("stack", "output", count=STACK_WORDS)],
        cflags=[*cflags],
        stack=1 << 16,
    )
    program = runner(manifest, "cortex-a9" if "neon" in name else "cortex-m4")
    numbers = np.arange(8)
    left = program.call(program.inputs.frames(numbers, numbers))["stack"].view(np.uint8)
    return int((left != left[0]).any(axis=0).sum())


# These have buffers of secrets that are too large for the registers.
WITH_BUFFERS = [
    *("cdt-merge-exchange", "cdt-masked", "gauss-exp-ct", "lea-ctr"),
    *("ziggurat-isochronous", "ntt-shuffled", "ntt-shuffled-inverse", "saber-ntt"),
    *("saber-toom-cook", "rlwe-keygen-ct", "rlwe-encrypt-ct", "rlwe-decrypt-ct", "cshake256"),
    *("rlwe-decrypt-masked", "mlkem-cbd-masked", "lea-ctr-neon"),
]


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_BUFFERS)
def test_a_protected_kernel_leaves_only_spilled_registers_on_the_stack(shop, name):
    left = secret_bytes_left(shop, name)
    assert left <= SPILLED.get(name, 16)
    assert secret_bytes_left(shop, name, ["-DLB_WIPE_H", "-DLB_WIPE(object)="]) > left + 32


def with_ranges(target):
    """Return the arguments whose range is part of the function's contract."""
    return [
        argument
        for argument in target.args
        if argument.range or argument.modulus not in (None, 2**16)
        if argument.role != "output" and not argument.held_values
    ]


ASSERTING = {target.function: target.name for target in catalogue.KERNELS if with_ranges(target)}


@pytest.mark.slow
@pytest.mark.parametrize("name", ASSERTING.values())
def test_a_debug_build_takes_all_of_each_range_and_no_more(shop, name):
    program = runner(shop.extended(name, cflags=["-DLB_DEBUG"]), "host", opt="O0")
    catalogue.assert_equals_model(program, catalogue.extremes(program, 0))
    for argument in with_ranges(program.inputs.manifest):
        frames = program.inputs.sample(1)
        # The contract of a kernel may allow more than its manifest draws.
        beyond = {"x": 215 * 2**14, "s": 13}.get(argument.name, argument.bounds[1] + 1)
        frames[argument.name].reshape(1, -1)[0, -1] = beyond
        with pytest.raises(KernelError, match=r"SIGABRT|[Aa]ssert"):
            program.call(frames)
