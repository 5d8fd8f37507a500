"""An atheris target: any bytes get a verdict or a one-line error, and accepted code is what the program headers say.

    build/venv/bin/python test/verifier/fuzz_elf.py CORPUS_DIRECTORY -max_total_time=600

Put a few programs in the directory first, such as sample/hello.
"""

import struct
import sys

import atheris

with atheris.instrument_imports(include=["occlum_verifier"]):
    from occlum_verifier import elf, signature, verify
    from occlum_verifier.errors import Rejection, Unusable


def executable_segments(file):
    table, count = struct.unpack_from("<Q16xH", file, 32)
    for index in range(count):
        kind, flags, offset, address, size = struct.unpack_from("<IIQQ16xQ", file, table + 56 * index)
        if kind == 1 and flags & 1:
            yield address, file[offset : offset + size]


def check(data):
    try:
        file = signature.strip_trailer(data)
        violation = verify.verify(file).violation
    except (Rejection, Unusable) as error:
        assert str(error).isprintable()
        return
    if violation:
        assert str(violation).isprintable()
    else:
        program = elf.parse(file)
        assert list(executable_segments(file)) == [(program.code_address, program.code)]
        assert program.entry is not None or program.loads[0].vaddr == 0


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
