"""From an ONNX or torch.export file to a float model, or to an integer one if the file has trained ranges."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from npu_core.graph import Model
from npu_core.importers.check import Comparison, check_integer_model
from npu_core.importers.edges import Lowered, lower
from npu_core.importers.formats import ImportFormat, import_format, is_onnx, read_whole
from npu_core.importers.integer import IntegerConverter
from npu_core.importers.shapes import fixed_shapes
from npu_core.importers.source import SourceModel
from npu_core.importers.trained_ranges import MeasureRanges, as_given, complete_grids
from npu_core.support.errors import InputError, require_extra

_NAMED_LAYERS = 5


@dataclass(frozen=True)
class ImportedModel:
    model: Model
    """In float32, or fully integer if `is_quantised`. Images go in as NHWC, and outputs are as the file has them."""
    reference: Model
    """The model as it was given. For a quantised file, that is float arithmetic with rounding between the layers."""
    source_format: ImportFormat
    is_quantised: bool
    notes: tuple[str, ...]


def import_model(
    path: Path | str, input_shapes: Sequence[str] = (), measure_ranges: MeasureRanges | None = None
) -> ImportedModel:
    """Import a file, and check the result against onnxruntime if it is an ONNX one.

    `input_shapes` fixes free axes: `1x3x224x224`, `INPUT=1x3x224x224` or `AXIS=224`. `measure_ranges` is called only
    for a quantised file that leaves some tensors without a range.
    """
    source_format, source = _read(Path(path))
    if not source.inputs or not source.body.results:
        raise InputError(f"{path} has no inputs or no outputs.")
    shapes, notes = fixed_shapes(source.inputs, input_shapes)
    lowered = lower(source, shapes)
    graph, grids = lowered.graph, lowered.out.grids
    is_quantised = any(tensor in grids for tensor in graph.tensors())
    notes += [
        f"The input {tensor.name} is now NHWC, of shape {list(tensor.shape)}."
        for tensor, port in zip(graph.inputs, lowered.inputs, strict=True)
        if port.is_nhwc
    ]
    model = reference = as_given(graph, grids)[0] if is_quantised else Model([graph])
    if source.open_oracle:
        comparison = Comparison(source.open_oracle(), source.inputs, lowered.inputs, lowered.outputs, is_quantised)
        error = comparison.check(reference)
        notes.append(
            f"The import matches {comparison.oracle.name} on seeded noise, with a relative error of {error:.1e}."
        )
    if is_quantised:
        model, changes = _integer_model(lowered, measure_ranges)
        if not (measure_ranges and changes):  # noise says nothing of ranges that came from real samples
            check_integer_model(model, reference, source.inputs, lowered.inputs, lowered.outputs)
        notes += ["The model keeps the ranges that it was quantised with.", *changes]
    return ImportedModel(model, reference, source_format, is_quantised, tuple(notes))


def model_files(path: Path) -> list[Path]:
    """The file, then the files that hold an ONNX model's external data."""
    data = read_whole(path) if path.is_file() else b""
    if not (is_onnx(data) and b"location" in data and find_spec("onnx")):
        return [path]
    from npu_core.importers.onnx.file import external_files

    return [path, *external_files(path, data)]


def _read(path: Path) -> tuple[ImportFormat, SourceModel]:
    source_format = import_format(path)
    if source_format == "onnx":
        for module in ("onnx", "onnxruntime"):
            require_extra("onnx", module, "Reading an ONNX model")
        from npu_core.importers.onnx.reader import read_onnx

        return source_format, read_onnx(path)
    if source_format == "pt2":
        from npu_core.importers.pt2.reader import read_pt2

        return source_format, read_pt2(path)
    raise InputError(f"{path} is not an ONNX or torch.export file.")


def _integer_model(lowered: Lowered, measure_ranges: MeasureRanges | None) -> tuple[Model, list[str]]:
    """The model, and notes on whatever it rounds that the file does not."""
    grids, estimated = complete_grids(lowered.graph, lowered.out, measure_ranges)
    converter = IntegerConverter(grids)
    model, notes = converter.convert(lowered.graph), []
    if estimated:
        origin = "the calibration data" if measure_ranges else "their inputs' ranges"
        notes.append(f"The file has no range for {estimated} of its tensors. Theirs come from {origin}.")
    if layers := list(converter.rounded_layers):
        more = f" and {len(layers) - _NAMED_LAYERS} more layers" if len(layers) > _NAMED_LAYERS else ""
        notes.append(f"The weights of {', '.join(layers[:_NAMED_LAYERS])}{more} were rounded to symmetric int8.")
    return model, notes
