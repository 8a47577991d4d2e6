"""Parses an ONNX file, and reads its external data, which must lie in the file's own folder."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from npu_core.importers.formats import read_whole
from npu_core.support import limits
from npu_core.support.errors import InputError


def load_model(path: Path) -> onnx.ModelProto:
    """The model, with all of its weights inside it."""
    model, total_bytes = _parse(path, read_whole(path)), 0
    for tensor in _tensors(model):
        total_bytes += (size_bytes := _size_bytes(path, tensor))
        if total_bytes > limits.MAX_MODEL_BYTES:
            raise InputError(f"The weights of {path} exceed the limit of {limits.MAX_MODEL_BYTES:,} bytes.")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor.raw_data = _external_bytes(path, tensor, size_bytes)
            tensor.data_location = onnx.TensorProto.DEFAULT
            del tensor.external_data[:]
    return model


def external_files(path: Path, data: bytes) -> list[Path]:
    """The data files that the model in `data` names."""
    tensors = (each for each in _tensors(_parse(path, data)) if each.data_location == onnx.TensorProto.EXTERNAL)
    return sorted({_data_file(path, tensor) for tensor in tensors})


def damaged(path: Path, fault: object) -> InputError:
    return InputError(f"{path} is a damaged or truncated ONNX file: {fault}. Copy or export it again.")


def _parse(path: Path, data: bytes) -> onnx.ModelProto:
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(data)
    except DecodeError as error:
        raise damaged(path, "it cannot be parsed") from error
    if not model.HasField("graph") or not model.opset_import:
        raise damaged(path, "it has no graph or no operator set")
    return model


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    def within(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
        for attribute in (attribute for node in nodes for attribute in node.attribute):
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
            yield from attribute.g.initializer
            yield from within(attribute.g.node)

    yield from model.graph.initializer
    for owner in (model.graph, *model.functions):
        yield from within(owner.node)


def _size_bytes(path: Path, tensor: onnx.TensorProto) -> int:
    """At most; types of under a byte take less."""
    if tensor.data_type not in onnx.helper.get_all_tensor_dtypes() or min(tensor.dims, default=0) < 0:
        raise damaged(path, f"the tensor {tensor.name!r} has no valid type or shape")
    return math.prod(tensor.dims) * int(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize)


def _data_file(path: Path, tensor: onnx.TensorProto) -> Path:
    """A download cache links both files into one store, so a link may also lead to where the model's own does."""
    location = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
    if not isinstance(location, str) or not location or "\0" in location:
        raise damaged(path, f"the tensor {tensor.name!r} names no data file")
    file = path.parent / location
    stays_inside = not Path(location).is_absolute() and ".." not in Path(location).parts
    folders = (path.parent.resolve(), path.resolve().parent)
    if not stays_inside or not any(file.resolve().is_relative_to(folder) for folder in folders):
        raise InputError(
            f"{path} keeps weights in {location!r}, which is outside its folder. External data is read only from "
            "beside the model: save the model again with its data there, or as one file."
        )
    if not file.is_file():
        raise InputError(
            f"{path} keeps weights in {location!r}, which is not beside it. Copy the two together, or save the model "
            "as one file: torch.onnx.export(..., external_data=False)"
        )
    return file


def _external_bytes(path: Path, tensor: onnx.TensorProto, size_bytes: int) -> bytes:
    file, fields = _data_file(path, tensor), {entry.key: entry.value for entry in tensor.external_data}
    try:
        length = min(int(fields.get("length", size_bytes)), size_bytes)
        with file.open("rb") as stream:
            stream.seek(int(fields.get("offset", 0)))
            data = stream.read(max(length, 0))
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(f"The weights {tensor.name!r} cannot be read from {file}: {error}.") from error
    if "length" in fields and len(data) < length:
        raise InputError(f"{file} is truncated: it ends before the weights {tensor.name!r}. Copy or export it again.")
    return data
