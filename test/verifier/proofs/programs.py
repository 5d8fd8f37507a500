"""Proves that a program is safe for all values of its constants with which the verifier accepts it.

The whole verifier runs on the program's bytes, with unknowns for those displacements and immediates. Each path on which
it accepts gives a condition on them, under which the machine then executes the same bytes.
"""

import re
import tempfile
from itertools import count, product
from pathlib import Path
from re import _constants as regex
from re import _parser
from unittest import mock

import z3
from occlum_verifier import forms
from verifier.binaries import assemble_sections
from verifier.proofs.domains import DOMAINS
from verifier.proofs.machine import Machine
from verifier.proofs.symbolic import Unknown, paths

# In the bytes of a template, the first ANY has become this number, the second the next one, and so on.
_FIRST_PLACEHOLDER = 0x12345600
_PLACEHOLDER = re.compile(rb"[\x00-\x0f]\x56\x34\x12")


def unknown_constants(code, fields):
    """An unknown for each of {offset: size}, and the limits of their values. Equal placeholders get the same one."""
    constants, limits = {}, []
    for offset, size in fields.items():
        is_placeholder = _PLACEHOLDER.fullmatch(code, offset, offset + size)
        constants[offset] = constant = z3.Int(f"any_{code[offset]}" if is_placeholder else f"constant_at_{offset}")
        limits += [constant >= -(2 ** (8 * size - 1)), constant < 2 ** (8 * size - 1)]
    return constants, limits


def reading_unknowns(constants):
    """A context in which the verifier finds `constants` in place of the bytes at those offsets."""
    plain_field_at = forms.field_at

    def field_at(start, size):
        field = plain_field_at(start, size)

        def unpack(code, offset):
            return (Unknown(constants[offset + start]),) if offset + start in constants else field.unpack(code, offset)

        return field._replace(unpack=unpack) if size else field

    return mock.patch.object(forms, "field_at", field_at)


def accepting(kind, code, fields):
    """A machine for `code`, whose `fields` hold anything that the verifier accepts; or None if it accepts nothing."""
    constants, limits = unknown_constants(code, fields)
    with reading_unknowns(constants):
        accepted = [condition for condition, passed in paths(lambda: kind.accepts(code), limits) if passed]
    if not accepted:
        return None
    machine = Machine(DOMAINS[kind.name], code, constants)
    machine.assume(*limits, z3.Or(accepted))
    return machine


def prove_from_labels(machine):
    """Raises Disproved unless the code is safe from each of its labels. Returns whether any path runs to its end."""
    can_end = False
    for label, invariant in machine.domain.entries(machine.registers).items():
        for match in re.finditer(re.escape(label), machine.code):
            with machine.supposing(invariant) as entered:
                can_end |= entered.run(match.start())
    return can_end


def assemble_all(kind, snippets):
    """The code of each snippet, which may go to `trap` or to the label `start` that it follows."""
    source = ""
    for number, snippet in enumerate(snippets):
        placeholders = count(_FIRST_PLACEHOLDER)
        snippet = "".join(str(next(placeholders)) if part == "ANY" else part for part in re.split("(ANY)", snippet))
        source += f'.section "s{number}", "ax"\n.set trap, .\nud2\n.set start, .\nlabel\n{snippet}\nud2\n'
    with tempfile.TemporaryDirectory() as directory:
        sections = assemble_sections(source, Path(directory), kind.name)
    return [sections[f"s{number}"] for number in range(len(snippets))]


def prove_templates(kind, templates):
    """Proves snippets in which each ANY may be any 32-bit constant. Returns those whose proof is not empty."""
    proved = []
    for template, code in zip(templates, assemble_all(kind, templates), strict=True):
        machine = accepting(kind, code, {match.start(): 4 for match in _PLACEHOLDER.finditer(code)})
        if machine and prove_from_labels(machine):
            proved.append(template)
    return proved


def expand(pattern):
    """Each byte string that one of the verifier's guard patterns matches, with 0 for a byte that may be any."""
    return _expand_items(_parser.parse(pattern.pattern, pattern.flags))


def _expand_items(items):
    return [b"".join(parts) for parts in product(*(_expand_item(*item) for item in items))]


def _expand_item(operation, argument):
    match operation:
        case regex.LITERAL:
            return [bytes([argument])]
        case regex.ANY:
            return [b"\0"]
        case regex.IN:
            return [choice for item in argument for choice in _expand_item(*item)]
        case regex.BRANCH:
            return [choice for branch in argument[1] for choice in _expand_items(branch)]
        case regex.MAX_REPEAT if argument[:2] == (0, 1):
            return [b"", *_expand_items(argument[2])]
    raise NotImplementedError(f"a guard's pattern has {operation}")
