"""What every check that compares two classes adds to its verdict, from the manifest alone."""

from leakbench.ctcheck.wording import held_sentence
from leakbench.results import CheckName, Outcome
from leakbench.targets.manifest import Manifest

_FIXED_AGAINST_RANDOM = "dudect", "tvla", "chi2", "bivariate"


def with_caveats(outcome: Outcome, check: CheckName, manifest: Manifest) -> Outcome:
    """Say which public inputs were held, and that a leak may come from masks that are not fresh."""
    held = held_sentence(manifest)
    changes: dict[str, object] = {"assumptions": [*outcome.assumptions, *([held] if held else [])]}
    stale_masks = manifest.prepare and not manifest.prepare_masks
    if outcome.verdict == "leak" and check in _FIXED_AGAINST_RANDOM and stale_masks:
        changes["summary"] = (
            f"{outcome.summary} If {manifest.prepare} makes masks from its seed or from "
            "randombytes, the fixed class always gets the same ones, which looks like a leak: set "
            "`prepare_masks` for fresh ones."
        )
    return outcome.model_copy(update=changes)
