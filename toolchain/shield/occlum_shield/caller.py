"""Writes the caller's stubs, which <occlum/shield_client.h> supports. They believe nothing that the shield says."""

from occlum_shield import source
from occlum_shield.interface import (
    REGISTER_WORDS,
    Buffer,
    Function,
    Handle,
    Interface,
    NewHandle,
    String,
    Word,
    Written,
)


def twins(interface: Interface) -> list[str]:
    """Declarations that follow the header, in C or C++."""
    guard = f"OCCLUM_SHIELD_TWINS_{interface.hash:016X}"
    return [
        f"#ifndef {guard}",
        f"#define {guard}",
        *_in_cpp('extern "C" {'),
        *(f"int {function.name}_try({_twin_parameters(function)});" for function in interface.functions),
        *_in_cpp("}"),
        "#endif",
    ]


def stubs(interface: Interface, header: str) -> list[str]:
    lines = [*source.opening(interface, "shield_client.h", header), *twins(interface)]
    for function in interface.functions:
        lines += _entries(function)
    return lines


def _in_cpp(line: str) -> list[str]:
    return ["#ifdef __cplusplus", line, "#endif"]


def _twin_parameters(function: Function) -> str:
    result = [f"{function.result.spelling} *{function.result.name}"] if function.result else []
    return ", ".join(result + [value.declaration for value in function.parameters]) or "void"


def _entries(function: Function) -> list[str]:
    name, result = function.name, function.result
    names = [value.name for value in function.parameters]
    own = ", ".join(value.declaration for value in function.parameters) or "void"

    def call(prefix: str) -> str:
        return f"shield_call_{name}({', '.join([prefix + result.name, *names] if result else names)})"

    plain = [f'shield_insist("{name}", {call("&")});']
    if result:
        plain = [f"{result.declaration};", *plain, f"return {result.name};"]
    return [
        *source.function(f"static inline int shield_call_{name}({_twin_parameters(function)})", _body(function)),
        *source.function(f"int {name}_try({_twin_parameters(function)})", [f"return {call('')};"]),
        *source.function(f"{result.spelling if result else 'void'} ({name})({own})", plain),
    ]


def _body(function: Function) -> list[str]:
    words = [_word(value) for value in function.words]
    lines = []
    if function.has_block:
        # The shield gets all of the block, so none of it may be left over from the stack.
        lines.append("struct shield_block shield_sent = {{0}, {{0, 0, 0, 0}}};")
    lines += [
        f"shield_sent.{source.block_word(index)} = {word};"
        for index, word in enumerate(words)
        if index >= REGISTER_WORDS
    ]
    buffers = [(f"shield_sent.buffers[{index}]", value) for index, value in enumerate(function.buffers)]
    for place, value in buffers:
        lines += _describe(place, value)

    registers = ", ".join([*words, "0", "0", "0"][:REGISTER_WORDS])
    call = (
        f"shield_call({function.number}, {registers}, {'&shield_sent' if function.has_block else 'NULL'}, &shield_word)"
    )
    lines += ["uint64_t shield_word = 0;", "int shield_error = 0;"]
    # The caller's own elements may be read-only, so their padding is cleared in a copy.
    copied = [
        (place, layout)
        for place, value in buffers
        if isinstance(value, Buffer) and not value.comes_out and (layout := source.layout_of(value))
    ]
    for index, (place, layout) in enumerate(copied):
        lines.append(f"void *shield_copy_{index} = shield_scrubbed_copy(&{place}, {layout}, &shield_error);")
    lines += ["if (!shield_error)", f"  shield_error = {call};"]
    lines += [f"free(shield_copy_{index});" for index in range(len(copied))]
    lines += source.refuse("shield_error", "shield_error")

    for place, value in buffers:
        lines += _check_answer(place, value)
    for place, value in buffers:
        if isinstance(value, Buffer) and isinstance(value.written, Written):
            lines.append(f"*{value.written.name} = ({value.written.integer})({place}.written / {len(value.mask)});")
    match function.result:
        case Word() as result:
            lines.append(f"*{result.name} = {source.from_word(result, 'shield_word')};")
        case NewHandle(name, spelling):
            lines.append(f"*{name} = ({spelling})shield_word;")
    return [*lines, "return 0;"]


def _word(value: Word | Handle) -> str:
    return source.to_word(value) if isinstance(value, Word) else f"(uint64_t){value.name}"


def _address(buffer: Buffer) -> str:
    """A twin gets its result's address, and its other structs by value."""
    return f"&{buffer.name}" if buffer.by_value and buffer.goes_in else buffer.name


def _describe(place: str, value: Buffer | String | NewHandle) -> list[str]:
    def fill(address: str, sizes: str) -> str:
        return f"{place} = (struct shield_buffer){{(uint64_t){address}, {sizes}, 0}};"

    match value:
        case String(name):
            return [fill(name, f"{name} ? strlen((const char *){name}) + 1 : 0, 0")]
        case NewHandle(name):
            return [fill(name, "0, sizeof(uint64_t)")]
        case Buffer():
            in_place = source.scrub(value, value.name, f"{place}.length") if value.goes_in and value.comes_out else []
            return [fill(_address(value), source.length_and_room(value)), *in_place]


def _check_answer(place: str, value: Buffer | String | NewHandle) -> list[str]:
    got = f"{place}.written"
    whole = source.refuse(f"{got} != {place}.room", "EPROTO")
    if isinstance(value, NewHandle):
        return whole
    if isinstance(value, String) or not value.comes_out:
        return []
    size = len(value.mask)
    match value.written:
        case None:
            checks = whole
        case Written(integer=integer):
            # This also catches a part of an element, and a count that the integer cannot hold.
            checks = source.refuse(f"{got} != shield_size((uint64_t)({integer})({got} / {size}), {size})", "EPROTO")
        case Word() as result:
            count = source.from_word(result, "shield_word")
            checks = source.refuse(f"{got} != shield_size({count} > 0 ? (uint64_t){count} : 0, {size})", "EPROTO")
    return [*checks, *source.scrub(value, value.name, got)]
