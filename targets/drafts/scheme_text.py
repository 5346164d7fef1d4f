"""Writes the text of a scheme's manifests, and of the C that prepares their inputs."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from leakbench.targets.drafts.known_schemes import Knowledge
from leakbench.targets.drafts.scheme_api import Api
from leakbench.targets.drafts.toml_text import toml_line, toml_value
from leakbench.targets.manifests.declassify import Declassify
from leakbench.targets.toolchain.harness import c_type

BUILD, PREPARE = "common/build.toml", "common/prepare.c"
_MESSAGE_BYTES, _STACK = 32, 8 << 20
_REVIEW = "If it samples by rejection, that is a finding: review it, then run `leakbench accept`."
_SUMMARIES = {
    "keygen": f"Key generation. Its secret is what randombytes() returns.\n# {_REVIEW}",
    "encapsulate": "Encapsulation to a valid key. Its secret is what randombytes() returns.",
    "decapsulate": (
        "Decapsulation of valid ciphertexts. For dudect and tvla the key is held, since time may\n"
        "# depend on its public part, and the encapsulated secret differs between the classes."
    ),
    "decapsulate-rejected": (
        "Decapsulation of ciphertexts with one bit changed. The fixed class keeps a valid one, so\n"
        "# dudect and tvla test whether a rejection can be told from a success."
    ),
    "sign": f"Signing with a valid key.\n# {_REVIEW}",
}

_C_HEAD = """\
/* Valid inputs for the manifests in the folder above. leakbench runs these before each call. */
#include <leakbench.h>
#include <stdint.h>
#include <string.h>

#include "{header}"
"""
_C_KEM = """
int randombytes(uint8_t *out, {size_type} size);

/* Make a key pair from the 16 bytes at `drawn`. They are those of a public argument, which dudect
 * and tvla hold, and which ctgrind and taint vary. */
static void make_keys(uint8_t *pk, uint8_t *sk, const uint8_t *drawn)
{{
    uint32_t state[4];
    memcpy(state, drawn, sizeof state);
    state[0] |= 1; /* a state of zeros would give only zeros */
    LB_FRESH_RANDOMBYTES(state);
    (void){keygen}(pk, sk);
}}

void prepare_encapsulate(int is_random, uint64_t seed, uint8_t *ct, uint8_t *ss, uint8_t *pk)
{{
    uint8_t sk[{secret_key}];
    (void)is_random, (void)seed, (void)ct, (void)ss;
    make_keys(pk, sk, pk);
}}

void prepare_decapsulate(int is_random, uint64_t seed, uint8_t *ss, uint8_t *ct, uint8_t *sk)
{{
    uint8_t pk[{public_key}], shared[{result}];
    uint32_t by_class[4];
    (void)is_random, (void)seed, (void)ss;
    randombytes((uint8_t *)by_class, sizeof by_class);
    make_keys(pk, sk, ct);
    LB_FRESH_RANDOMBYTES(by_class);
    (void){encapsulate}(ct, shared, pk);
}}

void prepare_decapsulate_rejected(int is_random, uint64_t seed, uint8_t *ss, uint8_t *ct,
                                  uint8_t *sk)
{{
    prepare_decapsulate(is_random, seed, ss, ct, sk);
    ct[(uint32_t)seed % {ciphertext}] ^= (uint8_t)(is_random << (seed >> 61));
}}
"""
_C_SIGN = """
void prepare_sign(int is_random, uint64_t seed, uint8_t *sm, {length} *smlen, uint8_t *m,
                  {length} mlen, {context}uint8_t *sk)
{{
    uint8_t pk[{public_key}];
    (void)is_random, (void)seed, (void)sm, (void)smlen, (void)m, (void)mlen{unused};
    (void){keygen}(pk, sk);
}}
"""


def _buffer(name: str, role: str, count: int, **more: object) -> dict[str, object]:
    return {"name": name, "role": role, "type": "u8", "count": count, **more}


@dataclass
class Scheme:
    """Holds all that a scheme's manifests say. Its paths are absolute."""

    api: Api
    known: Knowledge
    sources: list[str]
    include_dirs: list[Path]
    defines: list[str]
    host_flags: list[str]
    has_long_long_size: bool = False  # whether randombytes() takes NIST's type for its length
    fpu: bool = False
    platforms: list[str] | None = None
    failures: list[str] = field(default_factory=list)  # why it builds for no other platforms
    declassify: dict[str, list[Declassify]] = field(default_factory=dict)

    @property
    def operations(self) -> list[str]:
        rejected = ["decapsulate-rejected"] if self.api.ciphertext else []
        return [*self.api.functions, *rejected]

    def files(self, folder: Path) -> dict[str, str]:
        """Return the text of each file, by its path from the `folder` that they are meant for."""
        manifests = {
            f"{operation}.toml": self._manifest(operation) for operation in self.operations
        }
        return {**manifests, BUILD: self._build((folder / BUILD).parent), PREPARE: self._prepare()}

    def _build(self, folder: Path) -> str:
        def relative(path: str | Path) -> str:
            mark = "!" if str(path).startswith("!") else ""
            return mark + os.path.relpath(str(path).removeprefix(mark), folder.resolve())

        sources = [*map(relative, self.sources), Path(PREPARE).name]
        text = (
            f"# How {self.api.algorithm} is built. The manifests in the folder above extend this.\n"
        )
        for failure in self.failures:
            lines = ["A platform is left out, since its build failed.", *failure.splitlines()[:3]]
            text += "".join(f"# {''.join(filter(str.isprintable, line))}\n" for line in lines)
        text += "sources = [\n" + "".join(f"    {toml_value(each)},\n" for each in sources) + "]\n"
        keys = {
            "header": relative(self.api.header),
            "include_dirs": [*map(relative, self.include_dirs)],
            "defines": self.defines,
            "platforms": self.platforms,
            "fpu": self.fpu,
            "stack": _STACK,
            "randombytes": "secret",
            "randombytes_size": "u64" if self.has_long_long_size else None,
            "returns": "i32",
        }
        text += "".join(toml_line(key, value) for key, value in keys.items() if value)
        if self.host_flags:
            text += f"\n[platform.host]\n{toml_line('cflags', self.host_flags)}"
        return text

    def _arguments(self, operation: str) -> list[dict[str, object]]:
        api, spans = self.api, self.known.secret_bytes
        key = _buffer("sk", "secret", api.secret_key, **({"secret_bytes": spans} if spans else {}))
        if operation == "keygen":
            return [
                _buffer("pk", "output", api.public_key),
                _buffer("sk", "output", api.secret_key),
            ]
        shared = _buffer("ss", "output", api.result)
        if operation == "encapsulate":
            return [
                _buffer("ct", "output", api.ciphertext),
                shared,
                _buffer("pk", "public", api.public_key),
            ]
        if operation != "sign":
            return [shared, _buffer("ct", "public", api.ciphertext), key | {"vary": "never"}]
        length: dict[str, object] = {"role": "public", "type": api.length_type}
        context = [_buffer("ctx", "public", 1, fixed=0), {"name": "ctxlen", **length, "fixed": 0}]
        return [
            _buffer("sm", "output", api.result + _MESSAGE_BYTES),
            {"name": "smlen", **length, "role": "output", "count": 1},
            _buffer("m", "public", _MESSAGE_BYTES, fixed=0),
            {"name": "mlen", **length, "fixed": _MESSAGE_BYTES},
            *(context if api.takes_context else []),
            key,
        ]

    def _manifest(self, operation: str) -> str:
        name = re.sub(r"[^a-z0-9+]+", "-", self.api.algorithm.lower()).strip("-")[:100]
        text = f"# {_SUMMARIES[operation]}\n{toml_line('extends', BUILD)}"
        text += toml_line("name", f"{name}-{operation}")
        text += toml_line("function", self.api.functions[operation.removesuffix("-rejected")])
        if not operation.endswith("-rejected"):  # some schemes report a rejection
            text += toml_line("expect_return", 0)
        if operation != "keygen":
            text += toml_line("prepare", f"prepare_{operation.replace('-', '_')}")
            if not self.platforms or "host" in self.platforms:
                text += toml_line("prepare_on", "host")
        text += "args = [\n"
        for argument in self._arguments(operation):
            text += f"    # {self.known.key_note}\n" if argument["role"] == "secret" else ""
            text += f"    {toml_value(argument)},\n"
        text += "]\n"
        for entry in self.declassify.get(operation, ()):
            keys = entry.model_dump(exclude_defaults=True)
            keys |= {"bytes": entry.bytes[0][1]} if entry.bytes else {}
            keys["reason"] = keys.pop("reason")
            text += "\n[[declassify]]\n" + "".join(toml_line(*each) for each in keys.items())
        if reason := self.known.varying_time.get(operation):
            keys = {"check": "dudect", "verdict": "any", "reason": reason}
            text += "\n[[expect]]\n" + "".join(toml_line(*each) for each in keys.items())
        return text

    def _prepare(self) -> str:
        api = self.api
        length = c_type("usize" if api.length_type == "usize" else "u64")
        return (_C_HEAD + (_C_KEM if api.ciphertext else _C_SIGN)).format(
            **{**vars(api), **api.functions, "header": api.header.name},
            size_type="unsigned long long" if self.has_long_long_size else "size_t",
            length=length,
            context=f"uint8_t *ctx, {length} ctxlen, " if api.takes_context else "",
            unused=", (void)ctx, (void)ctxlen" if api.takes_context else "",
        )
