"""A typed TensorFlow Lite graph, and reading, writing and running it."""

from npu_core.graph.model import (
    ABSENT,
    Array,
    Graph,
    Model,
    Operator,
    Quantisation,
    Signature,
    Tensor,
    layer_name,
)
from npu_core.graph.read import read_model
from npu_core.graph.schema import schema
from npu_core.graph.write import write_model

__all__ = [
    "ABSENT",
    "Array",
    "Graph",
    "Model",
    "Operator",
    "Quantisation",
    "Signature",
    "Tensor",
    "layer_name",
    "read_model",
    "schema",
    "write_model",
]
