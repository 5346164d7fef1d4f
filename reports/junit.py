"""Writes a run as JUnit XML, with a suite for each target and a case for each result."""

from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from leakbench.reports.matrix import title_of
from leakbench.reports.plain import cell_of, details, printable, warning_text
from leakbench.reports.project_paths import from_the_top
from leakbench.results import Result, Run

_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def _add_case(suite: Element, result: Result) -> None:
    name = printable(f"{title_of(result)} ({cell_of(result)})")
    case = SubElement(suite, "testcase", classname=suite.attrib["name"], name=name)
    if result.settled and not result.unexpected:
        assumed = [f"Assumed: {printable(sentence)}" for sentence in result.assumptions]
        SubElement(case, "system-out").text = "\n".join([details(result), *assumed])
        return
    tag = "failure" if result.unexpected else "skipped" if result.verdict == "skipped" else "error"
    message = printable(
        result.text if result.unexpected else result.shortfall or result.text
    ).partition("\n")[0]
    SubElement(case, tag, message=message, type=result.verdict).text = details(result)


def write_junit(run: Run, path: str | Path) -> None:
    run = from_the_top(run)
    root = Element("testsuites", name=printable(f"leakbench {run.provenance.campaign}"))
    suites: dict[str, Element] = {}

    def suite(name: str) -> Element:
        if name not in suites:
            suites[name] = SubElement(root, "testsuite", name=printable(name))
        return suites[name]

    for result in run.results:
        _add_case(suite(result.target), result)
    for entry in run.stale:
        name = printable(f"stale baseline entry: {entry.kind} in {entry}")
        case = SubElement(
            suite(entry.target), "testcase", classname=printable(entry.target), name=name
        )
        SubElement(case, "skipped", message=printable(entry.text))
    for warning in run.warnings:
        owner, text = warning.target or "leakbench", printable(warning.text)
        name = f"{warning.kind.replace('-', ' ')}: {text}"
        case = SubElement(suite(owner), "testcase", classname=printable(owner), name=name)
        SubElement(case, "skipped", message=text).text = warning_text(warning)
    if not run.provenance.complete:
        case = SubElement(
            suite("leakbench"), "testcase", classname="leakbench", name="every check ran"
        )
        SubElement(case, "error", message="The run was interrupted.")
    for element in (root, *suites.values()):
        element.set("tests", str(len(element.findall(".//testcase"))))
        for count, tag in _COUNTS.items():
            if (
                element is not root or count != "skipped"
            ):  # the usual schema's root has no `skipped`
                element.set(count, str(len(element.findall(f".//{tag}"))))
    indent(root)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)
