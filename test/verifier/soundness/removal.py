"""Takes the verifier's checks out one at a time, to see what notices. The verifier itself has no such switch.

A check is a statement that refuses a program: a `raise`, or a `return` of what is wrong. Its function is compiled again
with `pass` in its place, and swapped in for a while.

    cd test && ../build/venv/bin/python -m verifier.soundness.removal window --mutants 30000
"""

import ast
import importlib
import inspect
import pkgutil
import random
import re
import traceback
from collections import Counter
from contextlib import contextmanager
from functools import cache, reduce
from types import CodeType
from typing import NamedTuple

import occlum_verifier
from occlum_verifier.errors import Rule
from verifier.kinds import KINDS
from verifier.soundness import fuzzer
from verifier.soundness.domains import DOMAINS
from verifier.soundness.tracer import Escape, Tracer

_NOT_STAGES = {"cli", "files", "signature", "symbols", "verdicts", "zydis"}
_PROBLEM_TYPES = {"str | None", "tuple[Rule, str] | None"}


class Check(NamedTuple):
    module: str
    function: str
    rule: str  # empty if the statement names none
    number: int  # among the function's checks for that rule, from 1
    line: int
    raises: bool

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
            refusals = [node for node in ast.walk(function) if _refuses(node, function)]
            numbers = Counter()
            for node in sorted(refusals, key=lambda node: node.lineno):
                rule = _rule_in(node)
                numbers[rule] += 1
                checks.append(Check(module, name, rule, numbers[rule], node.lineno, isinstance(node, ast.Raise)))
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


@cache
def _function_and_weakened_code(check):
    module = importlib.import_module(f"occlum_verifier.{check.module}")
    function = inspect.unwrap(reduce(getattr, check.function.split("."), module))
    weakened = compile(_Eraser(check.line).visit(_source_tree(check.module)), module.__file__, "exec")
    return function, _find_code(weakened, check.function)


@contextmanager
def removed(check):
    function, weakened = _function_and_weakened_code(check)
    original, function.__code__ = function.__code__, weakened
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


def _suspects(rejection, checks):
    """The checks that can have caused the rejection: the one that raised it, and those that return to its module."""
    frame, line = [*traceback.walk_tb(rejection.__traceback__)][-1]
    module = frame.f_globals["__name__"].removeprefix("occlum_verifier.")
    return [check for check in checks if check.module == module and (check.line == line or not check.raises)]


def escapes_without_checks(kind, mutants, seed):
    """{check: escape} for each check without which the fuzzer finds an escape.

    A mutant that passes only without a check is one that this check rejects. So one run serves for all checks.
    """
    rng, unnoticed, escapes = random.Random(seed), all_checks(), {}
    tracer = Tracer(DOMAINS[kind.name], rng)
    for code, rejection in fuzzer.judged_mutants(kind, mutants, rng):
        for check in _suspects(rejection, unnoticed) if rejection else ():
            try:
                with removed(check):
                    if outcome(kind.check, code) is None:
                        fuzzer.attack(tracer, code, rng)
            except Escape as escape:
                escapes[check] = escape
                unnoticed.remove(check)
    return escapes


def main():
    arguments = fuzzer.parse_arguments(__doc__)
    escapes = escapes_without_checks(KINDS[arguments.kind], arguments.mutants, arguments.seed)
    for check in all_checks():
        print(check, str(escapes.get(check, "not noticed")).splitlines()[0])


if __name__ == "__main__":
    main()
