"""The statement that turns a function into a stub, for each language.

A stub returns at once, with a value that is wrong but looks plausible: not null, not empty, and of the declared type.
A test that checks only "not None" or "does not raise" still passes with it, and so is shown to check nothing.
Each function here returns None if it cannot write a value of the return type.
"""

import re

from tree_sitter import Node

_TEXT = '"stub"'
_NUMBER = "77"  # It fits in every integer type.
_PYTHON_VALUES = {
    "none": "None",
    "bool": "True",
    "int": _NUMBER,
    "float": f"{_NUMBER}.0",
    "bytes": f"b{_TEXT}",
    "list": f"[{_TEXT}]",
    "dict": f"{{{_TEXT}: {_NUMBER}}}",
}
# The name of a numeric type in C, C++ or Java.
_C_NUMBER = re.compile(
    r"((un)?signed ?|long ?|short ?)*(int|char|float|double)?|(std::)?(s?size_t|u?int\d+_t)|byte|Integer|Long"
)


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def _field(function: Node, name: str) -> str:
    return text_of(function.child_by_field_name(name))


def python(function: Node) -> str | None:
    if _field(function, "name") == "__init__" or re.search(r"\byield\b", _field(function, "body")):
        return "return"
    annotation = re.split(r"[\[ ]", _field(function, "return_type").lower())[0]
    return f"return {_PYTHON_VALUES.get(annotation, _TEXT)}"


def javascript(function: Node) -> str | None:
    return f"if (Date.now()) return {_TEXT};"


def typescript(function: Node) -> str | None:
    returns_nothing = _field(function, "name") == "constructor" or any(c.type == "set" for c in function.children)
    value = "" if returns_nothing else f" {_TEXT} as never"
    return f"if (Date.now()) return{value};"  # With a constant condition, the compiler may reject the code below.


def go(function: Node) -> str | None:
    result = function.child_by_field_name("result")
    types = [text_of(result)] if result else []
    if result and result.type == "parameter_list":
        types = []
        for parameter in result.named_children:
            names = parameter.children_by_field_name("name")
            types += [_field(parameter, "type")] * max(1, len(names))
    return f"if true {{ return {', '.join(map(_go_value, types))} }};"


def _go_value(name: str) -> str:
    if name.startswith("*"):
        return f"new({name[1:]})"
    if name.startswith("[]"):
        return f"make({name}, 1)"
    if name.startswith("map["):
        return f"{name}{{}}"
    if re.fullmatch(r"u?int\d*|float\d+|byte|rune", name):
        return _NUMBER
    return {"string": _TEXT, "any": _TEXT, "interface{}": _TEXT, "bool": "true"}.get(name, f"*new({name})")


def rust(function: Node) -> str | None:
    value = _rust_value(_field(function, "return_type") or "()")
    return None if value is None else f"if true {{ return {value}; }}"


def _rust_value(name: str) -> str | None:
    if wrapper := re.fullmatch(r"(?:\w+::)*(Option|Result)<\s*([^,]+?)\s*(,.*)?>", name, re.DOTALL):
        inner = _rust_value(wrapper[2])
        variant = "Some" if wrapper[1] == "Option" else "Ok"
        return None if inner is None else f"{variant}({inner})"
    if re.fullmatch(r"[iu](\d+|size)|f\d+", name):
        return f"{_NUMBER}{name}"
    if re.fullmatch(r"&('\w+ )?str", name):
        return _TEXT
    if name.startswith("Vec<"):
        return "Vec::new()"
    return {"()": "()", "bool": "true", "char": "'s'", "String": f"String::from({_TEXT})"}.get(name)


def java(function: Node) -> str | None:
    name = _field(function, "type")
    if not name:
        return None  # A constructor must assign its final fields.
    if _C_NUMBER.fullmatch(name):
        return f"if (true) return ({name.lower().replace('integer', 'int')}) {_NUMBER};"
    values = {"void": "", "boolean": "true", "Boolean": "true", "String": _TEXT, "Object": _TEXT}
    return f"if (true) return {values.get(name, 'null')};"


def c(function: Node) -> str | None:
    name = _field(function, "type")
    declarator = _field(function, "declarator")
    value: str | None
    if declarator.startswith(("*", "&")):
        value = f"(char *) {_TEXT}" if name == "char" and re.match(r"\*\s*\w", declarator) else None
    elif name and _C_NUMBER.fullmatch(name):
        value = _NUMBER
    else:
        value = {"": "", "void": "", "bool": "1", "std::string": _TEXT}.get(name)
    return None if value is None else f"if (1) return {value};"
