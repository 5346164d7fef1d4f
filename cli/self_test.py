"""Tests a bench for `doctor`, and records or replays its exchange with the driver."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from leakbench.campaigns import make_campaign, run_campaign
from leakbench.campaigns.plan.campaign import Campaign
from leakbench.capture.boards.bench import Bench, library
from leakbench.capture.boards.driver import FAILURES
from leakbench.capture.boards.factory import WithBench
from leakbench.capture.boards.transcripts.file import Event, Header, Transcript, new_transcript
from leakbench.capture.boards.transcripts.recorder import RecordingBench
from leakbench.capture.boards.transcripts.replay import ReplayedBench
from leakbench.cli.need import Need
from leakbench.errors import InputError
from leakbench.results import Result
from leakbench.targets.manifests.catalogue import is_built_in
from leakbench.targets.platforms import PLATFORMS
from leakbench.targets.platforms.boards import BOARDS
from leakbench.targets.platforms.scope_settings import BoardSettings
from leakbench.targets.sources import BOARDS_DIR

_SELF_TEST = BOARDS_DIR / "self-test" / "self-test.toml"
_REPLAYED_KEYS = "scope_model", "serial_number", "samples"
OpenBench = Callable[[Callable[[], Bench]], Bench]


def _campaign(platform: str, target: str | None, settings: Mapping[str, Any]) -> Campaign:
    benches = [
        name for name, each in PLATFORMS.items() if issubclass(each.settings_type, BoardSettings)
    ]
    if platform not in benches:
        raise InputError(f"{platform} is no board: use one of {', '.join(benches)}")
    if not target and platform not in BOARDS:
        raise InputError(
            f"{platform} has no test program of its own: name what it runs with --target"
        )
    # A transcript has no streams, which are read in another way.
    usual = {"checks": ["tvla"], "platforms": [platform], "traces": 200, "stream": False}
    return make_campaign([target or _SELF_TEST], **usual | dict(settings))


def _run(campaign: Campaign, is_self_test: bool, bench: OpenBench | None = None) -> list[Need]:
    if bench:
        jobs = [
            replace(j, platform_settings=WithBench.around(j.platform_settings, bench))
            for j in campaign.jobs
        ]
        campaign = replace(campaign, jobs=jobs)
    with tempfile.TemporaryDirectory() as scratch:
        return _needs(run_campaign(campaign, scratch).results[0], is_self_test)


def _needs(result: Result, is_self_test: bool) -> list[Need]:
    m, name = (
        result.metrics,
        f"simulated {result.platform}" if result.simulated else result.platform,
    )
    if not m.get("controls"):
        return [Need(name, "tvla", True, None, result.text)]
    gain = "" if m["gain"] is None else f", at {m['gain']} dB"
    failed = ", ".join(f"{n} {kind.replace('_', ' ')}" for kind in FAILURES if (n := m.get(kind)))
    replies = "its results are as modelled" if m["known_leak_t"] else "it replies as described"
    found = {
        "scope": f"{m['scope_model']} {m['serial_number']}, clock {m['clock']:,.0f} Hz{gain}",
        name: replies + (f"; a call takes {m['most_cycles']} cycles" if m["most_cycles"] else ""),
        **({"known leak": f"|t| {m['known_leak_t']:.0f}"} if m["known_leak_t"] else {}),
    }
    seen = f"|t| {m['max_t']:.0f} in {m['traces']} traces"
    if is_self_test:
        leaks = seen if result.verdict == "leak" else None
        last = Need("a leaky function", "tvla", True, leaks, f"it was not seen. {result.text}")
    else:
        judged = seen if result.verdict in ("leak", "no-leak-found") else None
        last = Need(result.target, "tvla", True, judged, result.text)
    return [
        *(Need(part, "tvla", True, text, "") for part, text in found.items()),
        last,
        Need("a steady link", "speed", False, None if failed else "no failures", failed),
    ]


def lines_of(needs: list[Need]) -> list[str]:
    return [f"{need.name}: {need.found or need.cure}" for need in needs]


def try_bench(platform: str, target: str | None, settings: Mapping[str, Any]) -> list[Need]:
    """Take a few traces of a target, or else of a function that leaks."""
    return _run(_campaign(platform, target, settings), not target)


def record_bench(
    platform: str, target: str | None, settings: Mapping[str, Any], path: Path
) -> list[Need]:
    """Test a bench, and write its transcript to a new file."""
    campaign = _campaign(platform, target, settings)
    manifest = campaign.jobs[0].manifest
    library()
    header = Header(
        platform=platform,
        target=target and (manifest.path.stem if is_built_in(manifest) else manifest.path.name),
        simulated=campaign.jobs[0].platform_settings.is_virtual,
        settings={key: settings[key] for key in _REPLAYED_KEYS if key in settings},
        versions={name: version(name) for name in ("leakbench", "chipwhisperer")},
    )
    with new_transcript(path, header) as add:
        needs = _run(campaign, not target, lambda attached: RecordingBench(attached(), add))
        add(Event(kind="outcome", text=lines_of(needs)))
    return needs


def replay_bench(path: Path, target: str | None = None) -> list[Need]:
    """Run a recorded test again, with the transcript in the bench's place."""
    transcript = Transcript(path)
    header = transcript.header
    # Building a manifest runs its code, so a transcript cannot choose one of the user's.
    if header.target and not target and not header.target.replace("-", "").isalnum():
        raise InputError(f"{path} was recorded with {header.target}: name that with --target")
    settings = {key: header.settings[key] for key in _REPLAYED_KEYS if key in header.settings}
    settings["scope"] = "virtual" if header.simulated else "usb"
    campaign = _campaign(header.platform, target or header.target, settings)
    return _run(campaign, not header.target, lambda attached: ReplayedBench(transcript))
