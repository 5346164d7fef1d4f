"""A pytest plug-in for scripts/sanitize, which puts its native modules in place of the usual."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest

FOLDER = Path(os.environ["SANITIZED"])
os.RTLD_DEEPBIND = 0  # Capstone asks for it, and ASan cannot run with it

for module in ("analysis._statistics", "targets._inputs", "simulator._emulator"):
    name = f"leakbench.{module}"
    assert name not in sys.modules, "the usual module is loaded already"
    (path,) = FOLDER.glob(f"{name.rpartition('.')[2]}.*.so")
    assert b"__asan_init" in path.read_bytes()
    spec = importlib.util.spec_from_file_location(name, path)
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


@pytest.fixture(scope="session", autouse=True)
def _not_in_compilers():
    del os.environ["LD_PRELOAD"]
