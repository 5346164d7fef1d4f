"""For `make long`. The demo, which `make slow` runs, takes half as many traces."""

from support import CLEAN


def test_the_masked_ntt_passes_first_order_power_with_20000_traces(shop):
    result = shop.one("tvla", "ntt-masked", channels=["power"], traces=20_000)
    assert (result.verdict, result.metrics["fixed_values"]) == (CLEAN, 2)
