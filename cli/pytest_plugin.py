"""Provides the pytest fixture `assert_no_leak`.

Every pytest run loads this plug-in, so it imports the rest of leakbench only when it is used.
"""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from leakbench.results import Run


@pytest.fixture
def assert_no_leak(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Callable[..., "Run"]:
    """Check manifests, and fail with the findings unless every check finds no leak.

    `assert_no_leak("ntt.toml", opts=["O2", "Os"])` takes the keys of a campaign file. Paths are
    relative to the test's file. A baseline can excuse a leak; a manifest's expectation cannot.
    """

    def check(*targets: str | Path, **settings: Any) -> "Run":
        __tracebackhide__ = True
        from leakbench.campaigns import run_campaign
        from leakbench.campaigns.plan.campaign import campaign_from
        from leakbench.errors import InputError
        from leakbench.reports import REPORT_FILE
        from leakbench.reports.plain import cell_of, details

        try:
            campaign = campaign_from(targets, settings, "assert_no_leak", request.path.parent)
        except InputError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        out = tmp_path_factory.mktemp("leakbench")
        run = run_campaign(campaign, out)
        problems = [
            f"{r.target} ({cell_of(r)}) {r.check}: {r.verdict}\n{details(r)}"
            for r in run.results
            if not r.settled or (r.verdict == "leak" and not r.accepted)
        ]
        problems += campaign.notes  # each is about something that was asked for and not checked
        if problems:
            pytest.fail("\n\n".join([*problems, f"Report: {out / REPORT_FILE}"]), pytrace=False)
        for text in (*(entry.text for entry in run.stale), *(w.text for w in run.warnings)):
            warnings.warn(text, stacklevel=2)
        return run

    return check
