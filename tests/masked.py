"""Sequences in which two shares meet in one element of a Cortex-M, each with a clean twin."""

from support import OUT, arg, assembly, thumb

SHARED = arg("key", "secret", count=1, shares=2)

# r2 and r5 have the shares, and r3, r4, r6 and r7 are zero. `|` stands for where the twin drives
# every element with zeros. `<` marks the partner, and `>` the instruction that leaks.
SEQUENCES = {
    "a": ("operand-port-a", "<tst r2, r7;|;>tst r5, r7"),
    "b": ("operand-port-b", "<ands r3, r2;|;>ands r4, r5"),
    "b held": ("operand-port-b", "<ands r3, r2;adds r6, #0;|;>ands r4, r5"),
    "store on b": ("operand-port-b", "<ands r3, r2;|;>str r5, [r0]"),
    "mov on b": ("operand-port-b", "<ands r3, r2;|;>mov r4, r5"),
    "mov keeps a": ("operand-port-a", "<tst r2, r7;mov r3, r7;|;>tst r5, r7"),
    "old destination": ("operand-port-a", "<tst r2, r7;|;>movs r5, #0"),
    "result": ("result-bus", "<orr r3, r2, r7;|;>orr r4, r7, r5"),
    "shifter": ("shifter", "ror r5, #4;FLUSH;<and r3, r7, r2, ror #6;|;>and r4, r7, r5, ror #2"),
    "shifter held": ("shifter", "<and r3, r7, r2, ror #3;ands r6, r7;|;>and r4, r7, r5, ror #3"),
    "shifter passes": ("shifter", "ror r5, #4;FLUSH;<and r3, r7, r2, ror #4;|;>ands r4, r5"),
    "shadow": ("branch-shadow", "<tst r2, r7;|;b 1f;>tst r5, r7;nop;1:"),
    "skipped": ("branch-shadow", "cmp r7, r7;<and r3, r2, r7;|;it ne;>andne.w r4, r5, r7"),
    "two loads": ("read-bus", "<ldr r3, [r1];|;>ldr r4, [r1, #4]"),
    "two stores": ("write-bus", "<str r2, [r0];ands r7, r7;|;>str r5, [r0, #4]"),
    "load, store": ("data-bus", "<ldr r3, [r1];|;>str r5, [r0]"),
    "store, load": ("data-bus", "<str r2, [r0];|;>ldr r4, [r1, #4]"),
    "other bytes": ("read-bus", "<ldrb r3, [r1, #2];|;>ldrb r4, [r1, #7]"),
    "register": ("register", "<ldr r3, [r1];FLUSH;|mov r3, r7;>ldr r3, [r1, #4]"),
    "cell": ("memory-cell", "<str r2, [r0];FLUSH;|str r7, [r0];>str r5, [r0]"),
    "store between": ("read-bus", "<ldr r3, [r1];str r7, [r0];|;>ldr r4, [r1, #4]"),
    "load between": ("write-bus", "<str r2, [r0];ands r7, r7;ldr r3, [r0, #8];|;>str r5, [r0, #4]"),
    "multiplier": ("multiplier", "<mul r3, r2, r7;ands r7, r7;|;>mul r4, r5, r7"),
    "third operand": (
        "operand-port-c",
        "<usada8 r3, r7, r7, r2;ands r7, r7;|;>usada8 r4, r7, r7, r5",
    ),
    "flags": ("flags", "<movs r3, r2;and r6, r7, r7;|;>movs r4, r5"),
    "unknown port": ("operand-port-b", "<and r3, r2, #0;|;>ands r4, r5"),
    "no wide clearing": ("operand-port-a", "<tst r2, r7;mov.w r6, #0;|;>tst r5, r7"),
}
# These were measured, or modelled from measurements, as clean.
CLEAN_SEQUENCES = [
    "tst r2, r7;ands r4, r5",
    "tst r2, r7;movs r6, #0;tst r5, r7",
    "ands r3, r2;mov r6, r7;ands r4, r5",
]
_FLUSH = (
    "cmp r7, r7;str r7, [r0, #12];ldr r12, [r0, #12];mla r12, r7, r7, r7;lsl r12, r7, #1;cmp r7, r7"
)
_WIPE = ";".join(
    [*(f"mov r{n}, r7;FLUSH" for n in (2, 3, 4, 5)), "str r7, [r0];FLUSH;str r7, [r0, #4];FLUSH"]
)


def in_one_function(shop, sequences, twins=False, **keys):
    """Return a target that runs each sequence on its own. Marks become comments with its number."""
    lines = ["push {r4-r7}", *(f"movs r{n}, #0" for n in range(2, 8))]
    for number, text in enumerate(sequences):
        whole = f"FLUSH;ldr r2, [r1];FLUSH;ldr r5, [r1, #4];FLUSH;{text};FLUSH;{_WIPE}"
        for line in filter(None, whole.split(";")):
            if line[0] == "|":
                line = f"{line[1:]};FLUSH" if twins else ""
            elif line[0] in "<>":
                line = f"{line[1:]} @ {line[0]}{number}"
            lines += line.replace("FLUSH", _FLUSH).split(";")
    body = "\n".join([*lines, "pop {r4-r7}", "bx lr"])
    return shop.target(thumb(body), [OUT, SHARED], suffix=".S", **keys)


def marks(result):
    """Return each finding as its element and the marks of its two lines."""
    return {
        (f.element, *(each and each.source.partition("@ ")[2] for each in (f.partner, f)))
        for f in result.findings
    }


def expected_marks(names):
    return {(SEQUENCES[name][0], f"<{k}", f">{k}") for k, name in enumerate(names)}


def written(shop, platform, body, args=(OUT, SHARED), **keys):
    """Return a target in assembly, whose lines may end in semicolons."""
    text = assembly(platform, body.replace(";", "\n"))
    return shop.target(text, args, suffix=".S", platforms=[platform], **keys)
