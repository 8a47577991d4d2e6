"""LiteRT's generated schema, and the tables that turn its numbers into names and types."""

import re
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated

schema: Any = schema_py_generated

FILE_IDENTIFIER = b"TFL3"
OFFLINE_PLAN = "OfflineMemoryAllocation"
"""The metadata entry in which a compiler gives each tensor's offset in the arena, by tensor index."""


def members(enumeration: type) -> dict[str, int]:
    return {name: value for name, value in vars(enumeration).items() if not name.startswith("_")}


OPERATOR_CODES = members(schema.BuiltinOperator)
OPERATOR_KINDS = {code: kind for kind, code in OPERATOR_CODES.items()}
OPTION_TYPES = {f"{name}T": code for name, code in members(schema.BuiltinOptions).items()}
OPTION_TYPES_2 = {f"{name}T": code for name, code in members(schema.BuiltinOptions2).items()}
TYPE_NAMES = {code: name.lower() for name, code in members(schema.TensorType).items()}

OPAQUE = np.dtype("V1")
"""Stands for the types that numpy lacks: strings, resources, and numbers of under a byte."""

_NUMPY_NAMES = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex\d+")
DTYPES = {code: np.dtype(name) for code, name in TYPE_NAMES.items() if _NUMPY_NAMES.fullmatch(name)}
TYPE_CODES = {dtype: code for code, dtype in DTYPES.items()}
