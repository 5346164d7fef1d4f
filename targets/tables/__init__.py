"""Generates the lookup tables of the built-in kernels.

A build generates those of its manifest's `tables` key, for its parameters. `make gen` writes each
family's default tables beside its C and Verilog, so that these also build alone, and a test
compares them.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from leakbench.settings import Value
from leakbench.targets.cache import stored
from leakbench.targets.sources import SOURCE_ROOT
from leakbench.targets.tables.cdt import Cdt
from leakbench.targets.tables.constants import fixed_headers
from leakbench.targets.tables.falcon import Falcon
from leakbench.targets.tables.family import Family
from leakbench.targets.tables.gauss import Gauss
from leakbench.targets.tables.knuth_yao import KnuthYao, RingLwe
from leakbench.targets.tables.rings import MlDsaDecompose, MlDsaEta, MlKemCbd, MlKemCompress, Saber
from leakbench.targets.tables.ziggurat import Ziggurat

FAMILIES: dict[str, type[Family]] = {
    "cdt": Cdt,
    "falcon": Falcon,
    "gauss": Gauss,
    "knuth-yao": KnuthYao,
    "mldsa-decompose": MlDsaDecompose,
    "mldsa-sample-eta": MlDsaEta,
    "mlkem-cbd": MlKemCbd,
    "mlkem-compress": MlKemCompress,
    "rlwe": RingLwe,
    "saber": Saber,
    "ziggurat": Ziggurat,
}


@cache
def _texts(family: Family) -> list[bytes]:
    return [text.encode() for text in family.headers().values()]


def headers_for(tables: str | None, parameters: Mapping[str, Value]) -> list[Path]:
    """Return the header files of the family `tables`, generated for these parameters.

    A build includes them first, so that they take the place of the default tables.
    """
    if tables is None:
        return []
    return [stored(text, ".h") for text in _texts(FAMILIES[tables].model_validate(parameters))]


def generated_files() -> dict[Path, str]:
    """Return each generated file's path, and the text that it should have."""
    texts = fixed_headers()
    includes: dict[Path, str] = {}
    for family in FAMILIES.values():
        texts |= family().headers()
        includes |= {SOURCE_ROOT.parent / "rtl" / n: text for n, text in family().verilog().items()}
    return {SOURCE_ROOT / name: text for name, text in texts.items()} | includes
