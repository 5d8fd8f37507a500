"""Takes the verifier's checks out one at a time, to see what notices. The verifier itself has no such switch.

A check is a statement that refuses a program: a `raise`, or a `return` of what is wrong. Its function is compiled again
with `pass` in its place, and swapped in for a while.

    cd test && ../build/venv/bin/python -m verifier.soundness.removal window.stack control
"""

import argparse
import ast
import importlib
import inspect
import pkgutil
import re
from collections import Counter
from contextlib import contextmanager
from functools import reduce
from types import CodeType
from typing import NamedTuple

import occlum_verifier
from occlum_verifier.errors import Rule
from verifier.kinds import MPX, WINDOW
from verifier.soundness import fuzzer
from verifier.soundness.tracer import Escape

_NOT_STAGES = {"cli", "files", "signature", "symbols", "zydis"}
_PROBLEM_TYPES = {"str | None", "tuple[Rule, str] | None"}


class Check(NamedTuple):
    module: str
    function: str
    rule: str  # empty if the statement names none
    number: int  # among the function's checks for that rule, from 1
    line: int

    def __str__(self):
        return f"{self.module}.{self.function}:{self.rule or 'check'}-{self.number}"


def _source_tree(module):
    return ast.parse(inspect.getsource(importlib.import_module(f"occlum_verifier.{module}")))


def _functions(tree):
    for node in tree.body:
        if isinstance(node, ast.FunctionDef):
            yield node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from ((f"{node.name}.{name}", method) for name, method in _functions(node))


def _refuses(statement, function):
    if isinstance(statement, ast.Return) and statement.value:
        value = ast.unparse(statement.value)
        is_problem = function.returns and ast.unparse(function.returns) in _PROBLEM_TYPES and value != "None"
        return is_problem or (function.name == "_is_listed" and value == "False")
    return isinstance(statement, ast.Raise)


def _rule_in(statement):
    named = re.search(r"\bRule\.(\w+)", ast.unparse(statement))
    return Rule[named[1]].title if named else ""


def all_checks():
    checks = []
    for package in pkgutil.walk_packages(occlum_verifier.__path__, "occlum_verifier."):
        module = package.name.removeprefix("occlum_verifier.")
        for name, function in _functions(_source_tree(module)) if module not in _NOT_STAGES else ():
            refusals = sorted((node.lineno, _rule_in(node)) for node in ast.walk(function) if _refuses(node, function))
            numbers = Counter()
            for line, rule in refusals:
                numbers[rule] += 1
                checks.append(Check(module, name, rule, numbers[rule], line))
    return checks


class _Eraser(ast.NodeTransformer):
    def __init__(self, line):
        self._line = line

    def visit_Raise(self, node):
        return ast.copy_location(ast.Pass(), node) if node.lineno == self._line else node

    visit_Return = visit_Raise


def _find_code(code, name):
    for part in name.split("."):
        code = next(inner for inner in code.co_consts if isinstance(inner, CodeType) and inner.co_name == part)
    return code


@contextmanager
def removed(check):
    module = importlib.import_module(f"occlum_verifier.{check.module}")
    function = inspect.unwrap(reduce(getattr, check.function.split("."), module))
    weakened = compile(_Eraser(check.line).visit(_source_tree(check.module)), module.__file__, "exec")
    original, function.__code__ = function.__code__, _find_code(weakened, check.function)
    try:
        yield
    finally:
        function.__code__ = original


def outcome(judge, *arguments):
    """What a weakened verifier says: None, the rule and place of a rejection, or the type of its crash."""
    try:
        judge(*arguments)
    except Exception as error:
        return (error.rule.title, error.offset) if hasattr(error, "rule") else type(error).__name__
    return None


def fuzz_without(check, mutants):
    """The escape that the fuzzer finds without the check, or None. A shared check is tried with window guards."""
    kind = MPX if check.module.startswith("mpx") else WINDOW
    fuzzer.seeds(kind)
    with removed(check):
        try:
            fuzzer.fuzz(kind, mutants, seed=1, accepts=lambda kind, code: outcome(kind.check, code) is None)
        except Escape as escape:
            return escape
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("only", nargs="*", metavar="PART-OF-NAME")
    parser.add_argument("--mutants", type=int, default=20_000)
    arguments = parser.parse_args()
    for check in all_checks():
        if any(part in str(check) for part in arguments.only or [""]):
            escape = fuzz_without(check, arguments.mutants)
            print(f"{check}: {escape}".splitlines()[0] if escape else f"{check}: not noticed", flush=True)


if __name__ == "__main__":
    main()
