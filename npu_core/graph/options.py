"""The options of operators, by name."""

from typing import Any

from npu_core.graph.schema import members, schema

ACTIVATIONS = members(schema.ActivationFunctionType)
PADDINGS = members(schema.Padding)


def make_options(table: str, **fields: Any) -> Any:
    """An option object, such as `make_options("Conv2D", strideH=1, strideW=1)`."""
    options = getattr(schema, f"{table}OptionsT")()
    for name, value in fields.items():
        getattr(options, name)  # a misspelt option must not pass silently
        setattr(options, name, value)
    return options
