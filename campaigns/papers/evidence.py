"""Looks up the results that a claim is judged by, and records which were used."""

from typing import Any

from leakbench.results import BuildRecord, Cost, Result, Run


class MissingResultError(Exception):
    """Says that the run lacks a verdict or a figure that a claim needs."""


class CitedResults:
    """Looks results up in a run, and records in `used` the index of each one that is found."""

    def __init__(self, run: Run) -> None:
        self._run, self.used = run, list[int]()

    def all(self, target: str, **keys: Any) -> list[Result]:
        """Return a target's results that have the attribute values in `keys`.

        Raise MissingResultError if there is none, or if one has no verdict.
        """
        found = {
            index: result
            for index, result in enumerate(self._run.results)
            if result.target == target and all(getattr(result, k) == v for k, v in keys.items())
        }
        self.used += [index for index in found if index not in self.used]
        wanted = ", ".join([target, *map(str, keys.values())])
        if not found:
            raise MissingResultError(f"This run has no result for {wanted}.")
        if undecided := [result for result in found.values() if not result.decided]:
            raise MissingResultError(f"There is no verdict for {wanted}: {undecided[0].text}")
        return [*found.values()]

    def one(self, target: str, check: str, **keys: Any) -> Result:
        return self.all(target, check=check, **keys)[0]

    def by_subject_prefix(self, target: str, check: str, subject: str) -> Result:
        """Return the result whose subject has this prefix, whichever source line it names."""
        own = (r.subject for r in self._run.results if (r.target, r.check) == (target, check))
        found = next((each for each in own if each and each.startswith(subject)), subject)
        return self.one(target, check, subject=found)

    def cost(self, result: Result) -> Cost:
        for cost in self._run.costs:
            if cost.build_key == result.build_key:
                return cost
        raise MissingResultError(f"This run has no cost for {result.target} on {result.platform}.")

    def build(self, result: Result) -> BuildRecord:
        return next(b for b in self._run.provenance.builds if b.build_key == result.build_key)
