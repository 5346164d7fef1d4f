"""`leakbench init DIR`, on toy schemes that have the NIST API and the layout of a real project."""

import tomllib

import pytest
from support import CLEAN, command, runner

from leakbench.errors import InputError
from leakbench.targets import draft_scheme
from leakbench.targets.drafts.known_schemes import knowledge_of
from leakbench.targets.drafts.scheme_api import Api

pytestmark = pytest.mark.slow

KEM_API = """#include <stdint.h>
#include "sizes.h"
#define TOY_CRYPTO_ALGNAME "Toy KEM"
#define TOY_CRYPTO_SECRETKEYBYTES (2 * N)
#define TOY_CRYPTO_PUBLICKEYBYTES N
#define TOY_CRYPTO_CIPHERTEXTBYTES (2 * N)
#define TOY_CRYPTO_BYTES N
int TOY_crypto_kem_keypair(uint8_t *pk, uint8_t *sk);
int TOY_crypto_kem_enc(uint8_t *ct, uint8_t *ss, const uint8_t *pk);
int TOY_crypto_kem_dec(uint8_t *ss, const uint8_t *ct, const uint8_t *sk);
"""
# Decapsulation returns 1 for a ciphertext that it rejects, and only then may it leak.
KEM = """#include "api.h"
#include "rng.h"
#include "mix.h"
volatile uint8_t table[256];
int TOY_crypto_kem_keypair(uint8_t *pk, uint8_t *sk)
{
    randombytes(sk, N);
    for (int i = 0; i < N; i++) { pk[i] = sk[N + i] = mix(sk[i]); }
    return 0;
}
int TOY_crypto_kem_enc(uint8_t *ct, uint8_t *ss, const uint8_t *pk)
{
    randombytes(ss, N);
    for (int i = 0; i < N; i++) { ct[i] = ss[i] ^ pk[i]; ct[N + i] = mix(ss[i]); }
    return 0;
}
int TOY_crypto_kem_dec(uint8_t *ss, const uint8_t *ct, const uint8_t *sk)
{
    unsigned wrong = 0;
    for (int i = 0; i < N; i++) { ss[i] = ct[i] ^ mix(sk[i]); wrong |= ct[N + i] ^ mix(ss[i]); }
#ifdef LEAKY
    if (wrong) { table[0] = 1; }
#endif
    return (wrong + 255) >> 8;
}
"""
SIGN_API = """#define CRYPTO_SECRETKEYBYTES 16
#define CRYPTO_PUBLICKEYBYTES 16
#define CRYPTO_BYTES 16
int crypto_sign_keypair(unsigned char *pk, unsigned char *sk);
int crypto_sign(unsigned char *sm, unsigned long long *smlen, const unsigned char *m,
                unsigned long long mlen, const unsigned char *sk);
"""
SIGN = """#include "api.h"
#include "rng.h"
int crypto_sign_keypair(unsigned char *pk, unsigned char *sk)
{
    randombytes(sk, 15);
    pk[0] = sk[15] = 7;
    return 0;
}
int crypto_sign(unsigned char *sm, unsigned long long *smlen, const unsigned char *m,
                unsigned long long mlen, const unsigned char *sk)
{
    for (unsigned i = 0; i < 16 + mlen; i++) { sm[i] = i < 16 ? sk[i] : m[i - 16]; }
    *smlen = 16 + mlen;
    return sk[15] != 7;
}
"""


@pytest.fixture
def project(shop):
    (shop.path / "project/.git").mkdir(parents=True)
    files = {
        "kem/ref/api.h": KEM_API,
        "kem/ref/kem.c": KEM,
        "kem/ref/test.c": "int\nmain(void)\n{\n    return undeclared;\n}",
        "kem/ref/rng.c": (
            "#include <absent.h>\nint randombytes(unsigned char *x, unsigned long long n) {\n}"
        ),
        "sign/ref/api.h": SIGN_API,
        "sign/ref/sign.c": SIGN,
        "common/sizes.h": "#define N 16",
        "common/rng.h": "int randombytes(unsigned char *x, unsigned long long xlen);",
        "common/mix.h": "unsigned char mix(unsigned char x);",
        "common/mix.c": "unsigned char mix(unsigned char x) { return x * 5 + 1; }",
    }
    for name, text in files.items():
        shop.write(f"project/{name}", text)
    return shop.path / "project"


def test_a_kem_gets_its_verdicts_from_the_two_commands_that_init_names(shop, project):
    done = command("init", "project/kem", cwd=shop.path)
    assert done.returncode == 0, done.stderr
    *words, pattern = done.stdout.splitlines()[-1].split()[1:]
    assert command(*words, "--opt", "O2", pattern, cwd=shop.path).returncode == 0
    folder = shop.path / "leakbench-manifests"
    assert sorted(path.stem for path in folder.glob("*.toml")) == [
        "decapsulate",
        "decapsulate-rejected",
        "encapsulate",
        "keygen",
    ]
    build = tomllib.loads((folder / "common/build.toml").read_text())
    assert (build["randombytes_size"], "platforms" in build) == ("u64", False)
    assert str(shop.path) not in str(build)
    rejected = runner(folder / "decapsulate-rejected.toml", "cortex-m4")
    after = rejected.call(rejected.inputs.sample(20))
    assert after["return"].tolist() == [0] + [1] * 19
    assert len({key.tobytes() for key in after["sk"]}) == 1
    assert len({secret.tobytes() for secret in after["ss"]}) == 20


def test_dudect_tells_a_rejection_that_takes_longer(shop, project):
    for defines, verdict in ((["LEAKY"], "leak"), ([], CLEAN)):
        *_, valid, rejected = draft_scheme(
            project / "kem/ref", shop.path / verdict, defines=defines
        )
        run = shop.run(valid, rejected, checks=["dudect"], platforms=["cortex-m4"], traces=200)
        assert [each.verdict for each in run.results] == [CLEAN, verdict]


def test_signing_gets_a_valid_key_and_nists_lengths(shop, project):
    run = shop.run(*draft_scheme(project / "sign", shop.path / "made"), checks=["ctgrind", "taint"])
    assert [each.verdict for each in run.results] == [CLEAN] * 4, run.results[-1].text


def test_a_scheme_with_assembly_is_for_the_core_that_it_builds_for(shop, project):
    mix = ".syntax unified\n.thumb\n.global mix\n.type mix, %function\nmix: vmov s0, r0\nbx lr\n"
    shop.write("project/kem/ref/mix.S", mix)
    run = shop.run(*draft_scheme(project / "kem", shop.path / "made"), checks=["taint"])
    assert [(each.platform, each.verdict) for each in run.results] == [("cortex-m4", CLEAN)] * 4


def test_init_says_why_it_cannot_go_on_and_overwrites_nothing(shop, project):
    kept = shop.write("made/notes.txt", "mine")
    for folder, out, message in (
        (project, "new", r"has 2 implementations. Name one of them: .*kem/ref, .*sign/ref"),
        (project / "common", "new", "has no api.h"),
        (project / "common/mix.c", "new", "name that function too"),
        (project / "kem", "made", "exists already"),
    ):
        with pytest.raises(InputError, match=message):
            draft_scheme(folder, shop.path / out)
    (project / "common/mix.c").unlink()
    with pytest.raises(InputError, match="Nothing defines mix"):
        draft_scheme(project / "kem", shop.path / "new")
    assert [*kept.parent.iterdir()] == [kept]
    assert not (shop.path / "new").exists()


@pytest.mark.parametrize(
    ("name", "sizes", "secret"),
    [
        ("ML-KEM-512", (1632, 800, 32, 768), [[0, 768], [1600, 1632]]),
        ("Kyber1024", (3168, 1568, 32, 1568), [[0, 1536], [3136, 3168]]),
        ("ML-DSA-65", (4032, 1952, 3309), [[32, 64], [128, 4032]]),
        ("Dilithium2", (2528, 1312, 2420), [[32, 64], [96, 2528]]),
        ("Another", (1632, 800, 32, 768), None),
        ("ML-KEM-masked", (4000, 800, 32, 768), None),
    ],
)
def test_the_public_bytes_of_a_key_are_known_by_name_and_sizes_together(
    tmp_path, name, sizes, secret
):
    assert knowledge_of(Api(tmp_path.parent / "api.h", name, {}, *sizes)).secret_bytes == secret
