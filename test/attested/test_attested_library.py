"""The C library's own calls."""

import ctypes
import os
import random
import shutil
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
from forgery import MRENCLAVE, attested, new_key
from support.tools import ATTESTED

MESSAGE_SIZE = 512


class Library:
    def __init__(self):
        self.c = ctypes.CDLL(ATTESTED / "lib/libocclum-attested.so")
        self.c.occlum_attested_policy_new.restype = ctypes.c_void_p
        self.c.occlum_attested_verify.restype = ctypes.c_bool

    def policy(self, *options):
        """Gives the policy, or the message."""
        error = ctypes.create_string_buffer(b"x" * (MESSAGE_SIZE + 1))
        array = (ctypes.c_char_p * (len(options) + 1))(*map(os.fsencode, options))
        made = self.c.occlum_attested_policy_new(array, error)
        assert error[MESSAGE_SIZE] == b"x"
        return ctypes.c_void_p(made) if made else error.value.decode()

    def refusal(self, policy, der):
        """Gives the message, or None if the certificate passes."""
        error = ctypes.create_string_buffer(MESSAGE_SIZE)
        passed = self.c.occlum_attested_verify(policy, der, ctypes.c_size_t(len(der or b"")), None, error)
        return None if passed else error.value.decode()


@pytest.fixture(scope="module")
def library():
    return Library()


@pytest.fixture(scope="module")
def sound(quoting_enclave):
    return attested(new_key(), quoting_enclave.quote)


@pytest.fixture
def accepting(library, policy):
    made = library.policy(*policy)
    yield made
    library.c.occlum_attested_policy_free(made)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "--mrenclave or --mrsigner"),
        (["--allow-simulated"], "--mrenclave or --mrsigner"),
        (["--mrenclave", "12"], "64 hexadecimal digits"),
        (["--mrenclave", b"\xff"], "UTF-8"),
        (["--product-id=1"], "--mrsigner"),
        (["--help"], "unexpected argument '--help'"),
        (["--x" + "é" * 600], "unexpected argument"),
    ],
)
def test_bad_options_get_one_line(library, options, cause):
    [line] = library.policy(*options).splitlines()
    assert cause in line


def test_nulls_and_pem_are_refused(library, accepting, sound):
    assert library.c.occlum_attested_policy_new(None, None) is None
    library.c.occlum_attested_policy_free(None)
    assert "no policy" in library.refusal(None, sound)
    assert "malformed" in library.refusal(accepting, None)
    assert "in DER" in library.refusal(accepting, ssl.DER_cert_to_PEM_cert(sound).encode())
    assert not library.c.occlum_attested_verify(accepting, sound, ctypes.c_size_t(10), None, None)


def test_new_collateral_needs_no_new_policy(library, quoting_enclave, sound, tmp_path):
    collateral = tmp_path / "Zoë's collateral"
    options = "--root-certificate", quoting_enclave.root, "--collateral", collateral, "--mrenclave", MRENCLAVE.hex()
    made = library.policy(*options)
    assert "cannot read" in library.refusal(made, sound)
    shutil.copy(quoting_enclave.collateral, collateral)
    assert library.refusal(made, sound) is None


def test_threads_share_a_policy(library, accepting, sound):
    with ThreadPoolExecutor(4) as pool:
        refusals = pool.map(lambda der: library.refusal(accepting, der), [sound, sound[:-1]] * 20)
    assert [refusal is None for refusal in refusals] == [True, False] * 20


def test_no_byte_can_be_changed_or_cut_off(library, accepting, sound):
    bits = random.Random(0)
    assert library.refusal(accepting, sound) is None
    for at, byte in enumerate(sound):
        assert library.refusal(accepting, sound[:at]), at
        assert library.refusal(accepting, sound[:at] + bytes([byte ^ 1 << bits.randrange(8)]) + sound[at + 1 :]), at
