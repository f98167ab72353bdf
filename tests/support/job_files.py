"""Writes one job in each format."""

import json

SYNTAXES = ["csv", "json", "toml", "yaml"]


def written(syntax, fields):
    """The last field is on the file's last line."""
    if syntax == "csv":
        return f"{','.join(fields)}\n{','.join(map(str, fields.values()))}"
    if syntax == "json":
        return json.dumps(fields, separators=(",\n", ": "))
    sign = {"toml": " = ", "yaml": ": "}[syntax]
    return "\n".join(f"{key}{sign}{json.dumps(value)}" for key, value in fields.items())
