"""Writes small TOSA files."""

import flatbuffers
import numpy as np

from npu_core.tosa.read import BITS, KINDS, TYPES, TosaTensor

_KIND_CODES, _TYPE_CODES = ({name: code for code, name in table.items()} for table in (KINDS, TYPES))
SINGLE_ROUND, DOUBLE_ROUND = 1, 3


class TosaBuilder:
    """Attributes are given in the schema's order: lists, bytes, bools and 32-bit numbers."""

    def __init__(self, seed=0):
        self.rng, self.tensors, self.inputs, self.operators = np.random.default_rng(seed), [], [], []

    def tensor(self, shape, kind, data=b""):
        self.tensors.append(TosaTensor(f"t{len(self.tensors)}", tuple(shape), kind, data))
        return self.tensors[-1]

    def input(self, shape=(1, 6, 7, 4), kind="int8"):
        self.inputs.append(self.tensor(shape, kind))
        return self.inputs[-1]

    def constant(self, values, kind="int8"):
        values = np.atleast_1d(np.asarray(values, "<i8"))
        data = values.reshape(-1, 1).view(np.uint8)[:, : BITS[kind] // 8].tobytes()
        result = self.tensor(values.shape, kind, data)
        self.operators.append(("CONST_SHAPE" if kind == "shape" else "CONST", [], result, ()))
        return result

    def random(self, shape, kind="int8", low=-127, high=127):
        return self.constant(self.rng.integers(low, high, shape), kind)

    def add(self, kind, inputs, shape=None, result_type=None, attributes=()):
        result = self.tensor(inputs[0].shape if shape is None else shape, result_type or inputs[0].type)
        self.operators.append((kind, inputs, result, attributes))
        return result

    def rescale(self, x, kind="int8", shift=39, zero=0, rounding=SINGLE_ROUND, per_channel=False, x_zero=0):
        count = x.shape[-1] if per_channel else 1
        scales = [self.random(count, "int32", 2**30, 2**31), self.constant([shift] * count)]
        inputs = [x, *scales, self.constant(x_zero, x.type), self.constant(zero, kind)]
        return self.add("RESCALE", inputs, None, kind, (True, rounding, per_channel, False, False))

    def build(self, *outputs, version=(1, 0)):
        builder = flatbuffers.Builder()

        def offsets(items):
            builder.StartVector(4, len(items), 4)
            for item in reversed(items):
                builder.PrependUOffsetTRelative(item)
            return ("offset", builder.EndVector())

        def packed(field):
            if isinstance(field, str):
                return ("offset", builder.CreateString(field))
            if isinstance(field, bytes):
                builder.Prep(8, len(field))
                return ("offset", builder.CreateByteVector(field)) if field else None
            return ("offset", builder.CreateNumpyVector(np.array(field, "<i4"))) if isinstance(field, list) else field

        def table(*fields):
            fields = list(map(packed, fields))
            builder.StartObject(len(fields))
            for slot, field in enumerate(fields):
                if isinstance(field, tuple):
                    prepend = builder.PrependUOffsetTRelativeSlot if field[0] == "offset" else builder.PrependUint8Slot
                    prepend(slot, field[1], 0)
                elif field is not None:
                    (builder.PrependBoolSlot if isinstance(field, bool) else builder.PrependInt32Slot)(
                        slot, field, None
                    )
            return builder.EndObject()

        def names(tensors):
            return offsets([builder.CreateString(tensor.name) for tensor in tensors])

        operators = [
            table(
                _KIND_CODES[kind],
                ("byte", _KIND_CODES[kind]),
                ("offset", table(*fields)),
                names(reads),
                names([result]),
            )
            for kind, reads, result, fields in self.operators
        ]
        tensors = [table(t.name, list(t.shape), _TYPE_CODES[t.type], t.data) for t in self.tensors if t.type != "shape"]
        shapes = [table(t.name, t.shape[0], t.data) for t in self.tensors if t.type == "shape"]
        block = table("main", offsets(operators), offsets(tensors), names(self.inputs), names(outputs), offsets(shapes))
        root = table(("offset", table(*version, 0, False)), offsets([table("main", offsets([block]))]))
        builder.Finish(root, b"TOSA")
        return bytes(builder.Output())


INT32 = _TYPE_CODES["int32"]


def convolution(b, stride=1, dilation=1, rounding=SINGLE_ROUND):
    size = [(length + 2 - 2 * dilation - 1) // stride + 1 for length in (7, 9)]
    inputs = [b.input((1, 7, 9, 4)), b.random((5, 3, 3, 4)), b.random(5, "int32"), b.constant(-3), b.constant(0)]
    attributes = ([1, 1, 1, 1], [stride] * 2, [dilation] * 2, False, INT32)
    return b.rescale(
        b.add("CONV2D", inputs, (1, *size, 5), "int32", attributes), zero=4, rounding=rounding, per_channel=True
    )


def small_tosa():
    builder = TosaBuilder()
    return builder.build(convolution(builder))
