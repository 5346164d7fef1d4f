"""Finds where a design's signals are declared, from the syntax tree that Verilator writes.

Older versions write it only as XML, and newer ones only as JSON.
"""

import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from leakbench.targets.toolchain.compilers import Compiler
from leakbench.targets.verilog.verilator import release_of, write_public

_FIRST_WITH_JSON = (5, 26)
_PROCEDURES = "always", "initial", "final"


@dataclass(frozen=True)
class Declaration:
    path: Path
    line: int
    direction: str | None  # of a port: input, output or inout
    is_alias: bool  # an inner module's input that is wired straight to a whole signal
    is_local: bool  # it is declared inside a procedure


@dataclass(frozen=True)
class Netlist:
    declared: dict[str, Declaration]  # by hierarchical name; "" is the top module itself
    variables: list[tuple[str, str]]  # each one's module and name, as Verilator spells them
    gates_clock: bool  # it uses the clock as a value, so some signal may pulse within a cycle


class _Node(NamedTuple):
    kind: str
    name: str
    original: str
    place: str  # a file's key, a comma, a line, and more
    direction: str | None
    module: str | None  # the module that an instance instantiates
    is_constant: bool  # also true of a reference to an interface, which is not a signal either
    children: list["_Node"]


def _from_xml(element: ElementTree.Element, used: set[str | None]) -> _Node:
    """Convert an XML element to a node. `used` has the variables that its module refers to.

    XML does not mark a genvar, so an integer that is no longer used is taken for one.
    """
    get = element.get
    genvar = get("vartype") == "integer" and not get("dir") and get("name") not in used
    return _Node(
        element.tag,
        get("name", ""),
        get("origName", ""),
        get("loc", ""),
        get("dir"),
        get("defName"),
        bool(genvar or get("param") or get("localparam") or get("vartype") == "ifaceref"),
        [_from_xml(child, used) for child in element],
    )


def _from_json(node: dict[str, Any], modules: dict[str, str]) -> _Node:
    inner = (child for value in node.values() if isinstance(value, list) for child in value)
    return _Node(
        {"CELL": "instance", "PIN": "port", "GENBLOCK": "begin"}.get(
            node["type"], node["type"].lower()
        ),
        node.get("name", ""),
        node.get("origName", ""),
        node.get("loc", "").replace(":", ","),
        node["direction"].lower() if node.get("direction", "NONE") != "NONE" else None,
        modules.get(node.get("modp", "")),
        node.get("varType") in ("GENVAR", "GPARAM", "LPARAM", "IFACEREF"),
        [_from_json(child, modules) for child in inner if isinstance(child, dict)],
    )


def _read(
    verilator: Compiler, arguments: Sequence[str], directory: Path
) -> tuple[list[_Node], dict[str, str]]:
    """Return the modules, and the name of each file by its key."""
    with tempfile.TemporaryDirectory() as scratch:
        tree, meta = Path(scratch, "tree"), Path(scratch, "meta")
        as_json = release_of(verilator) >= _FIRST_WITH_JSON
        output = (
            ["--json-only", "--json-only-output", str(tree), "--json-only-meta-output", str(meta)]
            if as_json
            else ["--xml-only", "--xml-output", str(tree)]
        )
        # Make all variables public, or many wires are folded away before the tree is written.
        output.append(str(write_public(Path(scratch), [("*", "*")])))
        verilator.run([*output, "--Mdir", scratch, *arguments], directory, "read the design")
        if as_json:
            modules = json.loads(tree.read_bytes())["modulesp"]
            names = {module["addr"]: module["name"] for module in modules}
            files = json.loads(meta.read_bytes())["files"]
            return (
                [_from_json(module, names) for module in modules],
                {key: file["filename"] for key, file in files.items()},
            )
        # Verilator writes a string's control characters, which XML does not allow.
        root = ElementTree.fromstring(re.sub(rb"&#\d+;", b"?", tree.read_bytes()))
        return (
            [
                _from_xml(module, {use.get("name") for use in module.iter("varref")})
                for module in root.iterfind("netlist/*")
            ],
            {file.attrib["id"]: file.attrib["filename"] for file in root.iterfind("files/file")},
        )


def _connected_signal(pin: _Node) -> str | None:
    """Return the signal that a pin is connected to, if the connection is a bare name."""
    plain = pin.kind == "port" and [child.kind for child in pin.children] == ["varref"]
    return pin.children[0].name if plain and "__" not in pin.name + pin.children[0].name else None


def _descendants(node: _Node) -> Iterator[tuple[_Node, _Node]]:
    """Yield (descendant, its parent) for every descendant of `node`."""
    waiting = [node]
    while waiting:
        parent = waiting.pop()
        waiting += parent.children
        yield from ((child, parent) for child in parent.children)


def _uses_clock_as_value(clock: str, modules: Sequence[_Node]) -> bool:
    """Return whether the clock is read other than in a sensitivity list or a port connection."""
    nodes = [pair for module in modules for pair in _descendants(module)]
    names, wires = {clock}, {(_connected_signal(pin), pin.name) for pin, _ in nodes}
    while more := {inner for outer, inner in wires if outer in names} - names:
        names |= more
    return any(
        node.kind in ("varref", "varxref") and node.name in names
        for node, parent in nodes
        if parent.kind != "senitem" and not _connected_signal(parent)
    )


def read_netlist(
    verilator: Compiler, arguments: Sequence[str], directory: Path, top: str, clock: str
) -> Netlist:
    found, files = _read(verilator, arguments, directory)
    modules, variables = {module.name: module for module in found}, set[tuple[str, str]]()

    def declared(node: _Node, is_alias: bool = False, is_local: bool = False) -> Declaration:
        key, line, *_ = node.place.split(",")
        return Declaration(directory / files[key], int(line), node.direction, is_alias, is_local)

    def walk(
        node: _Node, module: _Node, prefix: str, wired: set[str], is_local: bool = False
    ) -> Iterator[tuple[str, Declaration]]:
        for child in node.children:
            if child.kind == "var" and not child.is_constant:
                variables.add((module.original, child.original))
                is_alias = child.direction == "input" and child.name in wired
                yield prefix + child.name, declared(child, is_alias, is_local)
            elif child.kind == "instance" and (inner := modules.get(child.module or "")):
                pins = {pin.name for pin in child.children if _connected_signal(pin)}
                yield from walk(inner, inner, f"{prefix}{child.name}.", pins)
            elif child.kind == "begin":
                named = f"{prefix}{child.name}." if child.name else prefix
                yield from walk(child, module, named, set(), is_local)
            elif child.kind not in ("func", "task"):
                yield from walk(child, module, prefix, set(), is_local or child.kind in _PROCEDURES)

    head = modules[top]
    everything = {"": declared(head), **dict(walk(head, head, "", set()))}
    for package in (module for module in found if module.kind == "package"):
        own = (each for each in package.children if each.kind == "var" and not each.is_constant)
        everything |= {f"{package.name}::{each.name}": declared(each) for each in own}
    return Netlist(everything, sorted(variables), _uses_clock_as_value(clock, found))
