"""The results that one claim rests on."""

from typing import Any

from leakbench.results import BuildRecord, Cost, Result, Run


class MissingError(Exception):
    """The run has no verdict of the kind that a claim needs."""


class CitedResults:
    """It notes in `used` the index of each result that is asked for."""

    def __init__(self, run: Run) -> None:
        self._run, self.used = run, list[int]()

    def all(self, target: str, **keys: Any) -> list[Result]:
        """`keys` are attributes of the results. Each must have a verdict."""
        found = {
            index: result
            for index, result in enumerate(self._run.results)
            if result.target == target and all(getattr(result, k) == v for k, v in keys.items())
        }
        self.used += [index for index in found if index not in self.used]
        wanted = ", ".join([target, *map(str, keys.values())])
        if not found:
            raise MissingError(f"This run has no result for {wanted}.")
        if open_ := [result for result in found.values() if not result.decided]:
            raise MissingError(f"There is no verdict for {wanted}: {open_[0].text}")
        return [*found.values()]

    def one(self, target: str, check: str, **keys: Any) -> Result:
        return self.all(target, check=check, **keys)[0]

    def starting(self, target: str, check: str, subject: str) -> Result:
        """Return the result whose subject begins so, whatever line it names."""
        own = (r.subject for r in self._run.results if (r.target, r.check) == (target, check))
        found = next((each for each in own if each and each.startswith(subject)), subject)
        return self.one(target, check, subject=found)

    def cost(self, result: Result) -> Cost:
        for cost in self._run.costs:
            if cost.build_key == result.build_key:
                return cost
        raise MissingError(f"This run has no cost for {result.target} on {result.platform}.")

    def build(self, result: Result) -> BuildRecord:
        return next(b for b in self._run.provenance.builds if b.build_key == result.build_key)
