"""Writes the shield's stubs, which <occlum/shield_server.h> supports. They believe nothing that a caller says.

A stub checks every buffer, then takes its handles, and only then calls the library.
"""

from occlum_shield import source
from occlum_shield.interface import (
    REGISTER_WORDS,
    Buffer,
    Function,
    Interface,
    NewHandle,
    String,
    Value,
    Word,
    Written,
)

_PARAMETERS = "const struct shield_request *shield_asked, struct shield_block *shield_got, uint64_t *shield_word"


def stubs(interface: Interface, header: str) -> list[str]:
    lines = [f"#define SHIELD_INBOX_SIZE {interface.inbox_size}", *source.opening(interface, "shield_server.h", header)]
    for struct, function in interface.destructors.items():
        lines += source.function(
            f"static void {_type_of(struct)}_free(void *shield_object)", [f"({function.name})(shield_object);"]
        )
        # Two functions could be folded into one, but not two variables.
        lines.append(f"static struct shield_type {_type_of(struct)} = {{{_type_of(struct)}_free}};")
    dispatch = ["switch (shield_asked->function) {"]
    for function in interface.functions:
        lines += source.function(f"static int shield_serve_{function.name}({_PARAMETERS})", _body(function))
        dispatch += [
            f"case {function.number}:",
            f"  return shield_serve_{function.name}(shield_asked, shield_got, shield_word);",
        ]
    return lines + source.function(f"static int shield_dispatch({_PARAMETERS})", [*dispatch, "}", "return ENOSYS;"])


def _type_of(struct: str) -> str:
    return f"shield_type_{struct.replace(' ', '_')}"


def _body(function: Function) -> list[str]:
    lines = source.refuse("!shield_asked->has_block", "EINVAL") if function.has_block else []
    arguments: dict[Value, str] = {}
    claims: list[str] = []
    for index, value in enumerate(function.words):
        word = f"shield_asked->words[{index}]" if index < REGISTER_WORDS else f"shield_got->{source.block_word(index)}"
        if isinstance(value, Word):
            lines.append(f"{value.declaration} = {source.from_word(value, word)};")
            arguments[value] = value.name
        else:
            if function.freed and not function.result:
                lines += source.refuse(f"{word} == 0", "0")
            arguments[value] = f"shield_claims[{len(claims)}].object"
            claims.append(f"{{{word}, &{_type_of(value.struct)}, SHIELD_{value.use}}}")

    buffers = [(f"shield_got->buffers[{index}]", value) for index, value in enumerate(function.buffers)]
    for place, buffer in buffers:
        lines += _check(place, buffer)
        pointer = f"(void *){place}.address"
        by_value = isinstance(buffer, Buffer) and buffer.by_value
        arguments[buffer] = f"*({buffer.spelling} *){pointer}" if by_value else pointer
    for written in function.parameters:
        if isinstance(written, Written):
            lines.append(f"{written.integer} {written.name} = 0;")
            arguments[written] = f"&{written.name}"

    held = f"shield_asked->connection, shield_claims, {len(claims)}"
    lines.append("int shield_error = 0;")
    if claims:
        lines.append(f"struct shield_claim shield_claims[] = {{{', '.join(claims)}}};")
        lines += source.refuse(f"(shield_error = shield_claim_handles({held}))", "shield_error")
    call = f"({function.name})({', '.join(arguments[value] for value in function.parameters)});"
    lines.append(f"{function.result.declaration} = {call}" if function.result else call)
    if claims:
        lines.append(f"shield_release_handles({held});")

    # No step from here on returns early, so that every new object gets a handle or is freed.
    match function.result:
        case Word() as result:
            lines.append(f"*shield_word = {source.to_word(result)};")
        case NewHandle(name, _, struct):
            lines += [f"*shield_word = (uint64_t){name};", _add_handle(struct, "shield_word")]
    for place, buffer in buffers:
        lines += _answer(place, buffer)
    return [*lines, "return shield_error;"]


def _check(place: str, value: Buffer | String | NewHandle) -> list[str]:
    match value:
        case String():
            return source.refuse(f"!shield_is_string(&{place})", "EINVAL")
        case NewHandle():
            return source.refuse(f"!shield_has_sizes(&{place}, 0, sizeof(uint64_t))", "EINVAL")
        case Buffer():
            return [
                *source.refuse(f"!shield_has_sizes(&{place}, {source.length_and_room(value)})", "EINVAL"),
                *(source.scrub(value, f"(void *){place}.address", f"{place}.length") if value.goes_in else []),
            ]


def _add_handle(struct: str, word: str) -> str:
    return f"shield_add_handle(shield_asked->connection, &{_type_of(struct)}, {word}, &shield_error);"


def _answer(place: str, value: Buffer | String | NewHandle) -> list[str]:
    pointer = f"(void *){place}.address"
    if isinstance(value, NewHandle):
        return [_add_handle(value.struct, pointer)]
    if isinstance(value, String) or not value.comes_out:
        return []
    lines = [f"memcpy({pointer}, &{value.name}, {len(value.mask)});"] if value.by_value else []
    if value.written:
        name = value.written.name
        count = f"{name} > 0 ? {name} : 0" if isinstance(value.written, Word) else name
        lines.append(f"shield_set_written(&{place}, shield_size({count}, {len(value.mask)}), &shield_error);")
    return lines + source.scrub(value, pointer, f"{place}.written")
