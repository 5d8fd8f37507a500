"""The linker that rustc sees. It gives guards to the crate's own objects, and lets occlum-gcc link."""

import re
import shutil
import tempfile
from pathlib import Path

from . import archives, codegen, objects
from .commands import status_of
from .tools import OCCLUM_GCC, Session

# occlum-gcc knows its own C library and unwinder, and adds them with the builtins that C code needs.
_DROPPED = re.compile(r"-nodefaultlibs|-lc|-lunwind|-lgcc_s|-Wl,-plugin-opt=.*")


def main(arguments: list[str]) -> int:
    Session.inherited()
    plan = codegen.Plan.inherited()
    if len(arguments) == 1 and arguments[0].startswith("@"):
        arguments = [re.sub(r"\\(.)", r"\1", line) for line in Path(arguments[0][1:]).read_text().splitlines()]
    arguments = [argument for argument in arguments if not _DROPPED.fullmatch(argument)]

    output = Path(arguments[arguments.index("-o") + 1]).absolute()
    with tempfile.TemporaryDirectory(dir=output.parent) as work:

        def copy(index: int) -> Path:
            arguments[index] = shutil.copy(arguments[index], work)
            return Path(arguments[index])

        own = []
        for index, argument in enumerate(arguments):
            if objects.is_rust(argument):
                own.append(copy(index))
            # A library that was built for an LTO, and has not taken part in one.
            elif argument.endswith(".rlib") and archives.lacks_guards(Path(argument)):
                archives.add_guards(copy(index), plan._replace(optimised=False, cache=None))
        codegen.add_guards(own, plan)

        response = Path(work, "arguments")
        response.write_text("".join(re.sub(r"""([\s\\'"])""", r"\\\1", argument) + "\n" for argument in arguments))
        return status_of(OCCLUM_GCC, f"@{response}")
