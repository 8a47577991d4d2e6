"""The macros in a model's header."""

import math
from itertools import pairwise, product

from npu_core.estimate.runtime import CACHE_LINE_BYTES, resource_variables
from npu_core.graph import Graph, Tensor
from npu_core.vela.compiled import CompiledModel
from npu_gate.firmware.c_source import c_float, c_string, c_type, defines
from npu_gate.firmware.operators import oldest_tflm
from npu_gate.report.model import Report
from npu_gate.report.model.accuracy import Preprocessing

Macros = dict[str, object]

_PREPROCESSING = """How the samples that judged the model were prepared: real value = (raw * RAW_SCALE - MEAN) / STD.
   Where that changes nothing, a uint8 input takes raw values as they are. Images are resized bilinearly, and crops
   and letterboxes are centred."""
_RESIZES = ("stretch", "crop", "letterbox")


def shared_edges(compiled: CompiledModel) -> list[tuple[int, int]]:
    """The positions of each input and output that overlap in the arena."""
    graph, at = compiled.model.graph, compiled.arena_offsets
    return [
        (i, o)
        for (i, first), (o, second) in product(enumerate(graph.inputs), enumerate(graph.outputs))
        if first in at
        and second in at
        and at[first] < at[second] + second.nbytes
        and at[second] < at[first] + first.nbytes
    ]


def arena_alignment(report: Report) -> int:
    """A cache line, or what the user asked Vela to align tensors to if that is more."""
    arguments = report.compiler.arguments
    following = dict(pairwise(arguments))
    return max(int(following.get("--cpu-tensor-alignment", 0)), CACHE_LINE_BYTES)


def header_blocks(compiled: CompiledModel, report: Report, name: str) -> list[dict[str, str]]:
    """Each group of macros, with the comment above it."""
    graph, target = compiled.model.graph, report.target
    _, family, macs = target.npu.split("-")
    shared = shared_edges(compiled)
    overlaps = "".join(f"Input {i} and output {o} share memory.\n   " for i, o in shared)
    blocks: dict[str, Macros] = {
        "The compiled model.": {"DATA_SIZE": compiled.file_bytes, "SHA256": c_string(report.sha256)},
        "What it was compiled for. The driver refuses it on any other NPU.": {
            "TARGET": c_string(target.name),
            "NPU": c_string(target.npu),
            "NPU_FAMILY": family.removeprefix("u"),
            "NPU_MACS": macs,
            "MEMORY_MODE": c_string(target.memory_mode),
            "VELA_VERSION": c_string(report.compiler.version),
        },
        "The month of the oldest TFLM that is known to run it.": {"OLDEST_TFLM": c_string(oldest_tflm(compiled))},
        f"The arena goes in {target.arena}, the model in {target.constants}. Its size includes TFLM's own share.": {
            "ARENA_SIZE": report.memory.arena_bytes,
            "ARENA_ALIGNMENT": arena_alignment(report),
        },
        "The SRAM to give ethosu_init() as fast memory; zero when it needs none.": {
            "CACHE_SIZE": report.memory.cache_bytes
        },
        "If not zero, give the interpreter a MicroResourceVariables of this size, made from its own allocator.": {
            "RESOURCE_VARIABLES": len(resource_variables(compiled))
        },
        f"{overlaps}Inference may overwrite the inputs: write all of them before each, and read the outputs first.": {
            "INPUT_COUNT": len(graph.inputs),
            "OUTPUT_COUNT": len(graph.outputs),
            "IO_SHARES_MEMORY": int(bool(shared)),
        },
    }
    return commented(blocks | interface_macros(graph, report.preprocessing), name)


def interface_macros(graph: Graph, preprocessing: Preprocessing | None) -> dict[str, Macros]:
    """The macros of the inputs, the outputs and the preprocessing, in groups by their comments."""
    blocks = {_PREPROCESSING: _preprocessing_macros(preprocessing)} if preprocessing else {}
    for side, tensors in (("input", graph.inputs), ("output", graph.outputs)):
        for index, tensor in enumerate(tensors):
            meaning = ": real value = SCALE * (stored value - ZERO_POINT)" if _is_quantised(tensor) else ""
            macros = {f"{side.upper()}_{index}_{key}": value for key, value in _edge_macros(tensor).items()}
            blocks[f"{side.capitalize()} {index}{meaning}."] = macros
    return blocks


def _preprocessing_macros(preprocessing: Preprocessing) -> Macros:
    from npu_core.data.geometry import LETTERBOX_GREY

    channels = max(len(preprocessing.mean), len(preprocessing.std))
    macros: Macros = {"INPUT_RAW_SCALE": c_float(preprocessing.scale), "INPUT_MEAN_COUNT": channels}
    for key, values in (("INPUT_MEAN", preprocessing.mean), ("INPUT_STD", preprocessing.std)):
        macros[key] = "{" + ", ".join(map(c_float, values * (channels // len(values)))) + "}"
    if preprocessing.resize:
        macros |= {f"INPUT_RESIZE_{way.upper()}": int(way == preprocessing.resize) for way in _RESIZES}
    return macros | ({"INPUT_PAD_VALUE": LETTERBOX_GREY} if preprocessing.resize == "letterbox" else {})


def commented(blocks: dict[str, Macros], name: str) -> list[dict[str, str]]:
    """Groups of macros as a template's values, with `name` before each macro."""
    return [
        {"comment": comment, "defines": defines({f"{name.upper()}_{key}": value for key, value in macros.items()})}
        for comment, macros in blocks.items()
    ]


def _is_quantised(tensor: Tensor) -> bool:
    return tensor.quantisation is not None and tensor.dtype.kind in "iu" and math.isfinite(tensor.q.scale)


def _edge_macros(tensor: Tensor) -> Macros:
    macros: Macros = {
        "NAME": c_string(tensor.name),
        "TYPE": c_type(tensor.dtype.name),
        "RANK": len(tensor.shape),
        "SHAPE": "{" + ", ".join(map(str, tensor.shape or (1,))) + "}",
        "ELEMENTS": tensor.size,
        "BYTES": tensor.nbytes,
    }
    if _is_quantised(tensor):
        macros |= {"SCALE": c_float(tensor.q.scale), "ZERO_POINT": tensor.q.zero_point}
    return macros
