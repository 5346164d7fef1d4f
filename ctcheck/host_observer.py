"""Makes calls on the host that record what some instructions reveal, for ctgrind's witnesses."""

from collections.abc import Collection
from contextlib import suppress
from functools import cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from leakbench.ctcheck.host_code import Instruction
from leakbench.ctcheck.input_bytes import given_to_call, public_spans
from leakbench.ctcheck.observed import in_words
from leakbench.ctcheck.watches import listing_of, observed_site
from leakbench.ctcheck.witnesses import Revealed
from leakbench.errors import KernelError
from leakbench.results import Kind
from leakbench.settings import Assumed
from leakbench.targets.host.program import HostProgram, Parameter
from leakbench.targets.inputs import Frames

# The struct `record` of targets/src/harness/host_observe.c.
_RECORD = np.dtype([("value", "u8"), ("public_hash", "u8")])
_RECORDS = 1 << 13  # of one call, which its sites share; each costs two Unix signals
_FEWEST_RECORDS, _MOST_RECORDS = 16, 1024  # of one site
_SECONDS = 3.0  # of processor time, for all draws


class HostSite(NamedTuple):
    """Names an instruction of a shared library, or with no path of the program, and its leak."""

    library: str
    instruction: Instruction
    kind: Kind


class HostObserver:
    """Runs the harness in its mode "observe"."""

    def __init__(self, program: HostProgram, assume: Collection[Assumed]) -> None:
        self._program, self._seconds = program, _SECONDS
        self._site = cache(lambda site: observed_site(site.instruction, site.kind, assume))

    @property
    def is_spent(self) -> bool:
        return self._seconds <= 0

    def observe(
        self, frames: Frames, calls: int, sites: Collection[HostSite]
    ) -> list[dict[HostSite, Revealed]]:
        # An instruction has one breakpoint. Of two findings there, only one is observed.
        known = sorted({site[:2]: site for site in sites if self._site(site)[1]}.values())
        if not known:
            return [{} for _ in frames]
        listings = (
            listing_of(path, [self._site(site)[1] or [] for site in own])
            for path, own in groupby(known, lambda site: site.library)
        )
        most = min(max(_RECORDS // len(known), _FEWEST_RECORDS), _MOST_RECORDS)
        records = np.zeros(len(frames) * len(known) * most, _RECORD)
        files = (np.frombuffer(bytearray(each), "V1") for each in (self._public(), *listings))
        more: list[Parameter] = [calls, self._seconds, records, *files]
        with suppress(KernelError):  # a `prepare` may refuse a drawn secret, which leaves no record
            events, _, _ = self._program.attempt("observe", frames, more)
            self._seconds -= sum(float(used) for (used,) in events["seconds"])
        return [
            {site: own[1 : 1 + int(own["value"][0])] for site, own in zip(known, rows, strict=True)}
            for rows in records.reshape(len(frames), len(known), most)
        ]

    def _public(self) -> bytes:
        """Return the harness's file PUBLIC: a slot's number and two bytes, for each span."""
        inputs = self._program.inputs
        names = inputs.dtype.names or ()
        slots = given_to_call(inputs)
        spans = [(names.index(s.name), *span) for s in slots for span in public_spans(inputs, s)]
        return np.array(spans, np.uint64).tobytes()

    def in_words(self, site: HostSite, values: tuple[int, int]) -> list[str]:
        return in_words(self._program.build, self._site(site)[0], values)
