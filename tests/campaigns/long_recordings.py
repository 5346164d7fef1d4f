"""Public recordings, which are not part of the project. LEAKBENCH_RECORDINGS names their folder.

`cw-projects/` is `tests/projects/` of newaetech/chipwhisperer. `kyber/` has `datasets_matching.npz`
of anders1901/kyber_polytomsg, and in `message_bits.npy` the bits that its key and queries give.
"""

import os
from pathlib import Path

import numpy as np
import pytest

from leakbench.campaigns import analyze_traces

FOLDER = Path(os.environ.get("LEAKBENCH_RECORDINGS", "/nonexistent"))
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="LEAKBENCH_RECORDINGS names no folder")


@pytest.mark.parametrize(
    ("name", "align", "recovered"),
    [("Tutorial_B5", None, 16), ("jittertime", None, 0), ("jittertime", "1000:2000", 16)],
)
def test_the_aes_key(tmp_path, name, align, recovered):
    path = FOLDER / f"cw-projects/{name}.cwp"
    (result,) = analyze_traces(
        path, tmp_path, checks=["cpa"], model="aes-sbox", align=align
    ).results
    assert (result.metrics["recovered_parts"], result.metrics["clipped_samples"]) == (recovered, 0)
    assert result.incomplete is None
    assert (bytes(result.recovered).hex() == "2b7e151628aed2a6abf7158809cf4f3c") == bool(recovered)


def test_kybers_message_bits(tmp_path):
    recorded = np.load(FOLDER / "kyber/datasets_matching.npz")
    traces = np.concatenate([recorded[f"poly{n}_distinguisher_queries"] for n in (0, 1)])
    starts = [30 + 476 * (i // 8) + 56 * (i % 8) for i in range(256)]
    cut = np.stack([trace[start : start + 56] for trace in traces for start in starts])
    np.savez(
        tmp_path / "bits.npz", traces=cut, labels=np.load(FOLDER / "kyber/message_bits.npy").ravel()
    )
    (result,) = analyze_traces(tmp_path / "bits.npz", tmp_path, checks=["template"]).results
    assert (result.verdict, result.metrics["held_out"], result.metrics["success"]) == (
        "leak",
        768,
        1,
    )
