"""Asks the compiler for the sizes and member offsets of arguments that are given as C types."""

from collections.abc import Callable, Sequence

from leakbench.errors import BuildError
from leakbench.targets.manifests.arguments import MAX_ARGUMENT_BYTES, Argument, Span, dtype_of
from leakbench.targets.manifests.held_files import check_file
from leakbench.targets.manifests.manifest import Manifest
from leakbench.tomlfile import BadKeyError


def _layout_expressions(argument: Argument) -> list[str]:
    """Return C expressions for the `ctype`'s size, then each secret member's offset and size."""
    members = [span for span in argument.secret_bytes or () if isinstance(span, str)]
    asked = [f"sizeof({argument.ctype})"]
    for member in members:
        asked += [
            f"__builtin_offsetof({argument.ctype}, {member})",
            f"sizeof((({argument.ctype} *)0)->{member})",
        ]
    return asked


def _with_layout(argument: Argument, answers: list[int], pointer_size: int) -> Argument:
    """Return the argument sized by `answers`, the values of its `_layout_expressions`."""
    size, places = answers[0], zip(answers[1::2], answers[2::2], strict=True)
    ranges = iter([at, at + length] for at, length in places)
    if argument.shares > 1 and argument.secret_bytes:
        listed = [next(ranges) if isinstance(s, str) else s for s in argument.secret_bytes]
        return _with_shares_inside(argument, size, listed)
    count = (argument.count or 1) * size if argument.is_opaque else argument.count
    held = argument.shares * (count or 1) * dtype_of(argument.type, pointer_size).itemsize
    if not 0 < held <= MAX_ARGUMENT_BYTES or (held % size if count else held != size):
        raise BadKeyError("ctype", f"it has {size:,} bytes, and the argument has {held:,}")
    spans = [span for span in argument.secret_bytes or () if isinstance(span, list)]
    spans += [[first + a, first + b] for a, b in ranges for first in range(0, held, size)]
    sized = argument.model_copy(update={"count": count, "secret_bytes": spans or None})
    sized.check_spans()
    if sized.file:
        check_file(sized)
    return sized


def _with_shares_inside(argument: Argument, size: int, ranges: list[Span]) -> Argument:
    """Return an argument whose shares fill these ranges of enough structs of `size` bytes."""
    room, edges = sum(b - a for a, b in ranges), [edge for span in sorted(ranges) for edge in span]
    if edges != sorted(edges) or edges[-1] > size or room <= 0:
        raise BadKeyError(
            "secret_bytes", f"they overlap, or pass the {size:,} bytes of the `ctype`"
        )
    structs, rest = divmod(argument.size, room)
    if rest or size % dtype_of(argument.type, 8).itemsize or structs * size > MAX_ARGUMENT_BYTES:
        raise BadKeyError(
            "secret_bytes",
            f"they hold {room:,} of the {size:,} bytes of the `ctype`, and the shares have "
            f"{argument.size:,}: correct `type`, `count` or `shares`",
        )
    firsts = range(0, structs * size, size)
    placed = argument.in_structs(
        structs * size, [[first + a, first + b] for first in firsts for a, b in ranges]
    )
    placed.check_spans()
    return placed


def with_sizes(
    manifest: Manifest, evaluate: Callable[[Sequence[str]], list[int]], pointer_size: int
) -> Manifest:
    """Return the manifest with each `ctype` measured in bytes, and its members as spans."""
    questions = [_layout_expressions(a) if a.ctype else [] for a in manifest.args]
    if not any(questions):
        return manifest
    answers, args = iter(evaluate([each for asked in questions for each in asked])), []
    for i, (argument, asked) in enumerate(zip(manifest.args, questions, strict=True)):
        try:
            args.append(
                _with_layout(argument, [next(answers) for _ in asked], pointer_size)
                if asked
                else argument
            )
        except BadKeyError as error:
            raise BuildError(f"{manifest.path.name}: `args[{i}].{error.key}`: {error}") from None
    return manifest.model_copy(update={"args": args})
