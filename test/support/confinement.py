"""Which layers of confinement this machine has."""

import ctypes
import platform
import re
from pathlib import Path

_LANDLOCK_CREATE_RULESET = 444
_KERNEL = tuple(map(int, re.findall(r"\d+", platform.release())[:3]))

HAS_KEYS = "ospke" in Path("/proc/cpuinfo").read_text().split() and _KERNEL >= (6, 12, 5)
HAS_LANDLOCK = ctypes.CDLL(None).syscall(_LANDLOCK_CREATE_RULESET, 0, 0, 1) >= 2
