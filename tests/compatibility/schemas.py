"""Reduces a JSON Schema to the part that users and stored data depend on."""

_IGNORED_KEYWORDS = ("title", "description", "$defs")


def flatten_schema(schema):
    """Return the constraints of each field by its path, without class names and descriptions, which may change."""
    constraints_by_path = {}

    def visit_node(node, path):
        if "$ref" in node:
            definition = schema["$defs"][node["$ref"].rpartition("/")[2]]
            node = definition | {keyword: value for keyword, value in node.items() if keyword != "$ref"}
        for keyword, value in node.items():
            if keyword == "properties":
                for name, child in value.items():
                    visit_node(child, f"{path}.{name}")
            elif keyword in ("items", "additionalProperties", "propertyNames") and isinstance(value, dict):
                visit_node(value, f"{path}[{keyword}]")
            elif keyword in ("anyOf", "oneOf", "prefixItems"):
                for child in value:
                    visit_node(child, path)
            elif keyword not in _IGNORED_KEYWORDS:
                constraints_by_path.setdefault(path, set()).add(f"{keyword}={value}")

    visit_node(schema, "$")
    return {path: " ".join(sorted(constraints)) for path, constraints in constraints_by_path.items()}
