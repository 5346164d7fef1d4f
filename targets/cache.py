"""Caches objects and programs on disk, each under a hash of everything that went into it."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import platformdirs


def cache_directory() -> Path:
    chosen = os.environ.get("LEAKBENCH_CACHE") or platformdirs.user_cache_dir("leakbench")
    return Path(chosen).resolve() / "builds"


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def cached(key: object, suffix: str, make: Callable[[Path], object]) -> Path:
    """Return the file cached under `key`. If there is none, `make(path)` is called to write it.

    The file appears whole or not at all, so any number of runs can share the cache.
    """
    path = cache_directory() / (sha256(json.dumps(key, default=str).encode())[:32] + suffix)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch) / path.name
            make(draft)
            draft.replace(path)
    return path


def stored_folder(files: Mapping[str, str]) -> Path:
    """Return a folder in the cache that holds `files`, which maps names to texts."""
    folder = cache_directory() / sha256(json.dumps(files).encode())[:32]
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        with suppress(FileExistsError):
            (folder / name).symlink_to(Path("..", stored(text.encode(), Path(name).suffix).name))
    return folder


def stored(data: bytes, suffix: str) -> Path:
    """Return a file in the cache that holds `data`."""
    return cached(sha256(data), suffix, lambda path: path.write_bytes(data))
