"""Simplifies the JSON Schema of a tool's parameters, so that every provider accepts it."""

from typing import Any

from deile._contracts.errors import DeileError


def simplify_schema(schema: Any, definitions: dict[str, Any], depth: int = 0) -> Any:
    """Inline references, and drop null alternatives, titles and empty defaults, which models do not need."""
    if isinstance(schema, list):
        return [simplify_schema(item, definitions, depth) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if depth > 20:
        raise DeileError("Its parameters refer to themselves, which not every provider accepts.")
    schema = dict(schema)
    options = [option for option in schema.get("anyOf", ()) if option != {"type": "null"}]
    if len(options) == 1:
        del schema["anyOf"]
        schema = options[0] | schema
    if reference := schema.pop("$ref", None):
        schema = definitions[reference.rpartition("/")[2]] | schema
    plain = {}
    for key, value in schema.items():
        if key == "properties":
            plain[key] = {name: simplify_schema(field, definitions, depth + 1) for name, field in value.items()}
        elif key in ("items", "anyOf", "oneOf", "additionalProperties"):
            plain[key] = simplify_schema(value, definitions, depth + 1)
        elif key not in ("title", "$defs") and not (key == "default" and not value):
            plain[key] = value
    return plain
