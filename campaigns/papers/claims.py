"""Lists what each paper claims of its leakage and speed, and judges that from a run's results."""

from collections.abc import Callable
from functools import partial

from leakbench.campaigns.papers import judges
from leakbench.campaigns.papers.evidence import CitedResults, MissingResultError
from leakbench.results import Claim, Run

_CORES = "cortex-m0", "cortex-m3", "cortex-m4", "cortex-a9", "rv64"
_CLAIMS: dict[str, dict[str, Callable[[CitedResults], judges.Judgement]]] = {
    "Brannigan, O'Neill, Khalid and Rafferty, 2018": {
        "The original Ziggurat's time reveals zeros.": judges.time_reveals_zeros,
        "A round of the hardened Ziggurat that accepts has only two timings.": judges.two_timings,
        "Either timing can yield any value.": judges.any_value_in_either_timing,
        "Its table reads reveal nothing.": judges.table_reads_reveal_nothing,
        **{
            f"The Gaussian function is constant-time, on {core}.": partial(
                judges.gaussian_function, core
            )
            for core in _CORES
        },
    },
    "Tian, Wang and Szefer, 2019": {
        ("Merge-exchange has a fixed access pattern, where binary search has none."): partial(
            judges.fixed_access_pattern, "cdt"
        ),
        "That pattern lessens power leakage, in batches of 16.": partial(
            judges.less_power_leakage, ""
        ),
        "That pattern lessens power leakage, one sample at a time.": partial(
            judges.less_power_leakage, "[batch=1]"
        ),
        "In hardware, both samplers take a fixed number of cycles.": judges.fixed_cycles,
        (
            "In hardware, merge-exchange has a fixed access pattern, where binary search has none."
        ): partial(judges.fixed_access_pattern, "rtl"),
        "Reusing a key bit as the sign is harmless to the distribution.": judges.sign_bias,
    },
    "Liu, Azarderakhsh, Kim and Seo, 2016": {
        "Shuffling protects Knuth-Yao.": judges.shuffling,
        "SAMS2 is constant-time.": judges.sams2,
    },
    "Aoki, Minematsu, Okamura and Takagi, 2022": {
        **{
            f"Saber's NTT in C is faster than Toom-Cook, on {core}.": partial(
                judges.saber_faster, core
            )
            for core in ("cortex-m3", "cortex-m4", "rv64")
        },
    },
    "Not claimed, but natural to assume": {
        "In hardware, a fixed access pattern keeps the keys out of the power.": (
            judges.no_power_leakage
        ),
        "Reusing a key bit as the sign adds no power leakage of the sign.": judges.sign_power,
        (
            "On cortex-m3, the speed of Saber's NTT has no price in timing leakage."
        ): judges.saber_faster_without_leak,
    },
}


def judge_claims(run: Run) -> list[Claim]:
    """Return each claim with its status and evidence.

    If the run lacks a verdict that a claim needs, the claim is `not-testable`, and says which.
    """
    claims = []
    for paper, own in _CLAIMS.items():
        for claim, judge in own.items():
            cited = CitedResults(run)
            try:
                status, evidence = judge(cited)
            except MissingResultError as missing:
                status, evidence = "not-testable", str(missing)
            claims.append(
                Claim(
                    paper=paper, claim=claim, status=status, evidence=evidence, results=cited.used
                )
            )
    return claims
