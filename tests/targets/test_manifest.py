import shutil

import pytest
from support import CLEAN, KEY, OUT, arg

from leakbench.errors import InputError
from leakbench.results import Cell
from leakbench.targets import list_targets, load_target


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"source": ["x.c"]}, "`source` is not a known key: did you mean `sources`?"),
        ({"sources": ["gone.c"]}, "`sources[0]`: "),
        ({"sources": ["kernel0.toml"]}, "list .c, .cpp, .cc"),
        ({"sources": []}, 'add sources = ["file.c"]'),
        ({"include_dirs": ["gone"]}, "`include_dirs[0]`: "),
        ({"header": "gone.h"}, "`header`: gone.h is not beside the manifest"),
        ({"function": "f(); abort"}, "`function`: 'f(); abort' is no C name"),
        ({"name": "a\x1b[2J"}, "printable"),
        ({"defines": ["-DX"]}, '"NAME=value"'),
        ({"cflags": ["-O3"]}, "use --opt"),
        ({"cflags": "-Wall -Wextra"}, "one by one"),
        ({"platforms": ["m4"]}, "`platforms[0]` is 'm4': it should be 'host'"),
        ({"stack": "64k"}, "`stack` is '64k': it should be a valid integer"),
        ({"expect_return": 0}, 'returns = "i32"'),
        ({"returns": "u8", "expect_return": -1}, "does not fit u8"),
        ({"expect": [{"verdict": "leak"}]}, "`expect[0].reason` is missing"),
        ({"expect": [{"verdict": "secure", "reason": "x"}]}, "'no-leak-found'"),
        ({"args": [OUT]}, 'give one argument role = "secret"'),
        ({"args": [KEY, KEY]}, "`args[1].name`: 'key' is taken"),
        ({"args": [{"name": "x", "type": "u8"}]}, '`args[0].role` is missing: add role = "secret"'),
        ({"args": [KEY | {"type": "uint32_t"}]}, "`args[0].type` is 'uint32_t': it should be 'u8'"),
        ({"args": [KEY | {"cout": 1}]}, "`args[0].cout` is not a known key: did you mean `count`?"),
        ({"args": [KEY | {"returns": "u8"}]}, "move it above the first [[table]]"),
        ({"args": [KEY | {"count": 0}]}, "`args[0].count` is 0"),
        ({"args": [KEY | {"count": 10**12}]}, "limit of 16 MiB"),
        ({"args": [KEY | {"range": [5, 1]}]}, "[lowest, highest]"),
        ({"args": [KEY | {"range": [5, 5]}]}, "widen it"),
        ({"args": [KEY | {"range": [-1, 5]}]}, "`args[0].range`: -1 does not fit u32"),
        ({"args": [KEY | {"fixed": 0.5}]}, "give a whole number"),
        ({"args": [KEY | {"fixed": "0"}]}, "without quotes"),
        ({"args": [KEY | {"fixed": [1, 2]}]}, "it has 2 elements: give 4"),
        ({"args": [KEY | {"fixed": 1, "fixed_values": [2]}]}, "not both"),
        ({"args": [KEY | {"fixed_values": list(range(65))}]}, "more than 64 ways"),
        ({"args": [KEY | {"modulus": 17}]}, "add shares = 2"),
        ({"args": [KEY | {"shares": 2, "modulus": 2**33}]}, "use a wider type"),
        ({"args": [KEY | {"shares": 2, "modulus": 17, "fixed": 17}]}, "use -16 to 16"),
        ({"args": [KEY, arg("out", "output")]}, "`args[1].count`"),
        ({"args": [KEY, OUT | {"fixed": 1}]}, 'use role = "public"'),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(shop, keys, message):
    path = shop.target("", **keys)
    with pytest.raises(InputError) as caught:
        load_target(path)
    assert str(caught.value).startswith(f"{path}: `")
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "`name` is missing"),
        (b'name = "x"\nfunction = f\n', "not valid TOML.*line 2"),
        ('name = "x"'.encode("utf-16"), "save it as UTF-8"),
        (b"x = " + b"[" * 100_000, "not valid TOML"),
        (b" " * (17 << 20), "limit of 16 MiB"),
    ],
    ids=["empty", "syntax", "utf-16", "nested", "huge"],
)
def test_a_file_that_cannot_be_read(tmp_path, contents, message):
    (tmp_path / "m.toml").write_bytes(contents)
    with pytest.raises(InputError, match=message):
        load_target(tmp_path / "m.toml")


def test_a_file_saved_on_windows(shop):
    path = shop.target("")
    clean = load_target(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_target(path) == clean


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("ntt-sams", "did you mean `ntt-sams2`"),
        ("gone.toml", "No such file"),
        ("f.c", "source code"),
    ],
)
def test_a_target_that_does_not_exist(target, message):
    with pytest.raises(InputError, match=message):
        load_target(target)


def test_built_in_targets_are_found_by_their_names():
    manifests = list_targets()
    assert len(manifests) == 75
    assert all(load_target(manifest.name) == manifest for manifest in manifests)


def expected_by_order(manifest, channel="power"):
    cell = Cell(target="x", platform="cortex-m4", compiler="zig", opt="O2", check="tvla")
    return [manifest.expected(cell, channel, order).verdict for order in (1, 2, 3)]


@pytest.mark.parametrize(
    ("name", "channel", "verdicts"),
    [
        ("ntt-sams2", "power", ["leak", "any", "any"]),
        ("ntt-sams2", "address", [CLEAN] * 3),
        ("rtl-binary-search", "data", ["leak", "any", "any"]),
        ("rtl-binary-search", "address", ["leak"] * 3),
        ("ntt-masked", "power", [CLEAN] * 3),
        ("cdt-binary-search", "power", ["leak"] * 3),
    ],
)
def test_a_built_in_leak_at_order_1_leaves_higher_orders_open(tmp_path, name, channel, verdicts):
    manifest = load_target(name)
    assert expected_by_order(manifest, channel) == verdicts
    (tmp_path / "link.toml").symlink_to(manifest.path)
    assert load_target(manifest.path) == load_target(tmp_path / "link.toml") == manifest


def test_a_copy_of_a_built_in_manifest_expects_only_what_it_says(tmp_path):
    original = load_target("ntt-sams2")
    for folder in ("ntt", "common"):
        shutil.copytree(original.directory.parent / folder, tmp_path / folder)
    assert expected_by_order(load_target(tmp_path / "ntt/ntt-sams2.toml")) == ["leak", CLEAN, CLEAN]


def test_the_most_specific_expectation_wins(shop):
    expect = [
        {"verdict": "any", "reason": "level", "check": "tvla", "level": "Os", "order": [1, 2]},
        {"verdict": "leak", "reason": "first", "check": "tvla"},
        {"verdict": "leak", "reason": "last", "channel": "power"},
    ]
    manifest = load_target(shop.target("", expect=expect))

    def reason(check, opt, channel=None, order=None):
        cell = Cell(target="x", platform="host", compiler="zig", opt=opt, check=check)
        return manifest.expected(cell, channel, order).reason

    assert reason("tvla", "Os", "power", 1) == "level"
    assert reason("tvla", "Os", "data", 3) == "first"
    assert reason("tvla", "O2", "power", 1) == "last"
    assert reason("dudect", "Os") is None
