"""Fuzzes the generator of stubs. Each declaration is refused at its own line, or gets stubs that compile."""

import random
import re

import pytest
from support import run
from support.tools import OCCLUM_GCC

PRELUDE = """\
#include <occlum/shield.h>
#include <stdbool.h>
SHIELD(fuzzed);
struct object;
void close_object(FREES(struct object) object);
"""
FIRST_LINE = PRELUDE.count("\n") + 1
USUAL = ["int", "unsigned", "char", "signed char", "size_t", "uint8_t", "long long", "bool", "double", "float", "void"]
ODD = ["long double", "__int128", "_Complex float", "_Atomic int", "_BitInt(7)", "__typeof__(1L)", "struct object"]
QUALIFIERS = ["", "", "", "const ", "volatile "]
DECLARATORS = ["{}"] * 8 + ["{}[3]", "{}[2][2]", "{}[]", "{}[0]", "*{}", "*const {}", "(*{})[2]", "(*{})(int)", "({})"]
ATTRIBUTES = [""] * 8 + [f"__attribute__(({it}))" for it in ("packed", "aligned(32)", "aligned(128)", "deprecated")]
COUNTS = ["n", "n", "4", "2 * 2", "sizeof(long)", "0", "-1", "1L << 40", "p0", "nothing"]


class Declarations:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.types = []

    def pick(self, *choices):
        return self.random.choice(choices)

    def type(self):
        return self.pick(*QUALIFIERS) + self.pick(*self.pick(USUAL, USUAL, self.types or USUAL, self.types or ODD, ODD))

    def variable(self, name):
        return f"{self.type()} {self.pick(*DECLARATORS).format(name)}"

    def definition(self, name):
        fields = " ".join(f"{self.variable(f'm{index}')};" for index in range(self.random.randrange(4)))
        fields += self.pick("", "", "", "", " int bits : 3;", " struct { int inner; };")
        record = f"{self.pick('struct', 'struct', 'struct', 'union')} {self.pick(*ATTRIBUTES)}"
        text, spelling = self.pick(
            (f"typedef {self.variable(name)} {self.pick(*ATTRIBUTES)};", name),
            (f"typedef {self.pick(*QUALIFIERS)}{record} {{ {fields} }} {self.pick(*DECLARATORS).format(name)};", name),
            (f"{record} {name} {{ {fields} }};", f"{record.split()[0]} {name}"),
            (f"typedef enum {self.pick(*ATTRIBUTES)} {{ {name}_a }} {name};", name),
            (f"enum {name} {{ {name}_a = {self.pick('1', '-1', '1L << 40')} }};", f"enum {name}"),
        )
        self.types.append(spelling)
        return text

    def parameter(self, name):
        count = self.pick(*COUNTS)
        mark = self.pick(
            f"IN({count})", f"OUT({count})", f"INOUT({count})", f"OUT({count}, return)", f"OUT({count}, w)"
        )
        return self.pick(
            self.variable(name),
            self.variable(""),
            f"{mark} {self.type()} *{self.pick('', 'const ', 'restrict ')}{name}",
            f"{mark} {self.variable(name)}",
            f"STRING {self.pick('const char', self.type())} *{name}",
            f"HANDLE({self.pick('struct object', 'const struct object', self.type())}) {self.pick('', '*')}{name}",
        )

    def function(self, name):
        parameters = [self.parameter(f"p{index}") for index in range(self.random.randrange(3))]
        parameters += ["size_t n", *self.pick([], [], ["size_t *w"])]
        self.random.shuffle(parameters)
        result = self.pick("void", "int", "int", self.type(), "HANDLE(struct object)")
        return f"{result} {name}({', '.join(parameters)});"


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 9))])
def test_random_declarations(seed, tmp_path):
    source, header = Declarations(seed), tmp_path / "fuzzed.h"
    lines = [source.definition(f"t{index}") for index in range(25)]
    lines += [source.function(f"f{index}") for index in range(150)]

    while True:
        header.write_text(PRELUDE + "\n".join(lines) + "\n")
        result = run(OCCLUM_GCC, "-ferror-limit=0", f"--use-shield={header}", f"--emit-stubs={tmp_path}")
        if result.returncode == 0:
            break
        assert "Traceback" not in result.stderr, result.stderr
        refused = {int(line) - FIRST_LINE for line in re.findall(r"fuzzed\.h:(\d+):\d+: error: ", result.stderr)}
        assert refused, result.stderr
        assert all(index >= 0 and lines[index] for index in refused), result.stderr
        lines = ["" if index in refused else line for index, line in enumerate(lines)]

    functions = [line for line in lines[25:] if line]
    assert len(functions) >= 20
    run(OCCLUM_GCC, "-fsyntax-only", f"-I{tmp_path}", tmp_path / "fuzzed_stubs.c").check()
    bodies = [line.removesuffix(";") + " { __builtin_trap(); }" for line in [PRELUDE.splitlines()[-1], *functions]]
    (tmp_path / "shield.c").write_text('#include "fuzzed.h"\n' + "\n".join(bodies) + "\n")
    run(OCCLUM_GCC, f"--shield={header}", tmp_path / "shield.c", "-o", tmp_path / "shield").check()
