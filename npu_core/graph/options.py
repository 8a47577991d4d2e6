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


def window_count(size: int, kernel: int, stride: int, dilation: int, padding: int) -> int:
    """The length of one output axis of a convolution or pooling."""
    reach = 1 if padding == PADDINGS["SAME"] else (kernel - 1) * dilation + 1
    return (size - reach) // stride + 1
