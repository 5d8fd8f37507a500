"""set_up_keys.py COUNT LIBRARY   makes an AES-NI CTR cipher and frees it, through ctypes as PyCryptodome does"""

import ctypes
import sys
import time

WARM_UP = 20

library = ctypes.CDLL(sys.argv[2])


def set_up(count: int) -> int:
    start = time.perf_counter_ns()
    for number in range(count):
        cipher = ctypes.c_void_p()
        if error := library.cipher_new(0, number.to_bytes(16), bytes(12), ctypes.byref(cipher)):
            sys.exit(f"PyCryptodome gave error {error}")
        library.cipher_free(cipher)
    return time.perf_counter_ns() - start


set_up(WARM_UP)
print(set_up(int(sys.argv[1])))
