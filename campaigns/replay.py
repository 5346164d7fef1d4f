"""Runs the two inputs of a stored witness again, on the target as it is now."""

from dataclasses import dataclass
from pathlib import Path

from leakbench.campaigns.plan.campaign import campaign_from
from leakbench.ctcheck.check import JobContext
from leakbench.ctcheck.tracking import TrackingCheck
from leakbench.errors import InputError
from leakbench.reports.plain import identity
from leakbench.results import BuildRecord, Finding, Result, Run, load_run
from leakbench.targets.manifests.catalogue import load_target
from leakbench.targets.manifests.parameters import settable
from leakbench.targets.toolchain.build import Builder
from leakbench.targets.toolchain.compilers import PREBUILT


@dataclass(frozen=True)
class Replay:
    """Holds a stored finding, and the findings at which its two inputs differ now."""

    result: Result
    stored: Finding
    differences: list[Finding]  # the stored one first, if it is still there
    is_same_binary: bool


def _find(run: Run, name: str, source: Path) -> tuple[Result, Finding, BuildRecord]:
    builds = {build.build_key: build for build in run.provenance.builds}
    for result in (each for each in run.results if each.build_key in builds):
        for finding in result.findings:
            if finding.witness and result.witness_id(finding) == name.strip().lower():
                return result, finding, builds[result.build_key]
    raise InputError(
        f"{source} has no witness {name}. A later run may have replaced its results, and redacted "
        "ones have no witnesses"
    )


def replay(target: str, results: Path, name: str) -> Replay:
    """Build a target as the stored run did, and run the witness of this name on it."""
    run = load_run(results)
    result, stored, record = _find(run, name, results)
    manifest = load_target(target)
    known = settable(manifest.parameters, manifest.tables)
    settings = {
        "checks": [result.check],
        "platforms": [result.platform],
        "compilers": [result.compiler],
        "opts": ["O2" if result.opt == PREBUILT else result.opt],
        "parameters": {key: value for key, value in record.parameters.items() if key in known},
        "assume": sorted({each for s in run.provenance.settings for each in s.get("assume", ())}),
    }
    job = campaign_from([target], settings, str(results)).jobs[0]
    if job.manifest.name != result.target:
        raise InputError(
            f"the witness {name} is of {result.target}, and not of {job.manifest.name}"
        )
    assert isinstance(job.check, TrackingCheck)
    build = Builder().build(job.manifest, job.platform, job.compiler, job.opt)
    context = JobContext(job.platform_settings)
    found = job.check.replay(build, stored.witness or [], stored.call or 1, job.settings, context)
    differences = [finding for finding in found if finding.confirmed]
    differences.sort(key=lambda finding: identity("", finding) != identity("", stored))
    return Replay(result, stored, differences, build.record.sha256 == record.sha256)
