"""Runs the verifier's own functions on unknown integers.

An `Unknown` stands in for an int, and records the arithmetic done on it as a z3 term. Where the function branches on
one, `paths` runs it again for each feasible outcome. So a proof is about the code that ships, not a copy of it.
"""

import operator

import z3


class _Run:
    """One path through a function: the outcomes of its branches, of which the first ones are given."""

    current = None

    def __init__(self, solver, given, alternatives):
        self.solver, self.given, self.alternatives = solver, given, alternatives
        self.outcomes, self.conditions = [], []

    def decide(self, condition):
        condition = z3.simplify(condition)
        if z3.is_true(condition) or z3.is_false(condition):
            return z3.is_true(condition)
        if len(self.outcomes) < len(self.given):
            outcome = self.given[len(self.outcomes)]
        else:
            outcome = is_possible(self.solver, condition)
            if outcome and is_possible(self.solver, z3.Not(condition)):
                self.alternatives.append([*self.outcomes, False])
        self.outcomes.append(outcome)
        self.conditions.append(condition if outcome else z3.Not(condition))
        self.solver.add(self.conditions[-1])
        return outcome


def is_possible(solver, *conditions):
    answer = solver.check(*conditions)
    assert answer != z3.unknown, solver.reason_unknown()
    return answer == z3.sat


def term(value):
    return value.term if isinstance(value, Unknown) else int(value)


def _arithmetic(operation, reflected=False):
    def method(self, other):
        return Unknown(operation(term(other), self.term) if reflected else operation(self.term, term(other)))

    return method


def _comparison(operation):
    def method(self, other):
        if not isinstance(other, int | Unknown):
            return NotImplemented
        return _Run.current.decide(operation(self.term, term(other)))

    return method


class Unknown:
    """It has no __index__ or __hash__, so whatever this class cannot follow fails loudly."""

    def __init__(self, term):
        self.term = term

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, reflected=True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, reflected=True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, reflected=True)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)

    def __lshift__(self, count):
        return self * (1 << count)

    def __neg__(self):
        return Unknown(-self.term)

    def __abs__(self):
        return Unknown(z3.Abs(self.term))

    def __bool__(self):
        return self != 0

    def __format__(self, specification):
        return str(self.term)


def paths(function, assumptions=()):
    """(condition, result) for each path through `function()`. Together the conditions cover the assumptions."""
    solver = z3.SimpleSolver()
    solver.add(*assumptions)
    pending, found = [[]], []
    while pending:
        solver.push()
        run = _Run.current = _Run(solver, pending.pop(), pending)
        result = function()
        found.append((z3.And(*run.conditions), result))
        solver.pop()
    return found
