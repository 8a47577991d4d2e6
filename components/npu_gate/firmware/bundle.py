"""The C sources that go with a compiled model."""

import math
from itertools import product

from npu_core.graph import Tensor
from npu_core.vela.compiled import CompiledModel, read_compiled
from npu_gate.firmware.c_source import byte_array, c_float, c_string, c_type, defines, header
from npu_gate.firmware.golden import golden_header, golden_sample, golden_source
from npu_gate.firmware.kernels import RESOLVER_METHODS
from npu_gate.firmware.operators import operators_left
from npu_gate.report.model import Report

FOLDER = "firmware"
_ALIGNMENT = 16  # the driver refuses a command stream or a region that is aligned to less


def bundle_files(compiled: bytes, report: Report, uncompiled: bytes | None, prefix: str = "model") -> dict[str, bytes]:
    """`prefix` starts every file and symbol, so that several models can share one firmware.

    The self-test is left out if neither the reference kernels nor the simulator can run the model.
    """
    parts = read_compiled(compiled)
    files = {
        f"{prefix}_data.h": _model_header(parts, report, prefix).encode(),
        f"{prefix}_data.c": _model_source(compiled, prefix),
        f"{prefix}_resolver.h": _resolver(parts, prefix).encode(),
    }
    if golden := golden_sample(compiled, parts.model.graph, uncompiled, report.verification.status):
        files[f"{prefix}_golden.h"] = golden_header(golden, prefix).encode()
        files[f"{prefix}_golden.c"] = golden_source(golden, prefix)
    banner = f"/* Made by npu-gate for the compiled model with SHA-256\n   {report.sha256} */\n".encode()
    return {f"{FOLDER}/{name}": banner + text for name, text in files.items()}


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


def _model_header(compiled: CompiledModel, report: Report, prefix: str) -> str:
    graph, target, macro = compiled.model.graph, report.target, prefix.upper()
    _, family, macs = target.npu.split("-")
    arguments = dict(zip(report.compiler.arguments[::2], report.compiler.arguments[1::2], strict=False))
    shared = shared_edges(compiled)
    overlaps = "".join(f" Input {i} and output {o} share memory.\n  " for i, o in shared)
    handles = operators_left(compiled).get("VAR_HANDLE", [])
    variables = {(getattr(op.options, "container", None), getattr(op.options, "sharedName", None)) for op in handles}
    blocks: dict[str, dict[str, object]] = {
        " The compiled model. ": {"DATA_SIZE": compiled.file_bytes, "SHA256": c_string(report.sha256)},
        " What it was compiled for. The driver refuses it on any other NPU. ": {
            "TARGET": c_string(target.name),
            "NPU": c_string(target.npu),
            "NPU_FAMILY": family.removeprefix("u"),
            "NPU_MACS": macs,
            "MEMORY_MODE": c_string(target.memory_mode),
            "VELA_VERSION": c_string(report.compiler.version),
        },
        f" The arena goes in {target.arena}, the model in {target.constants}. Its size includes TFLM's own share. ": {
            "ARENA_SIZE": report.memory.arena_bytes,
            "ARENA_ALIGNMENT": arguments.get("--cpu-tensor-alignment", _ALIGNMENT),
        },
        " The SRAM to give ethosu_init() as fast memory; zero when it needs none. ": {
            "CACHE_SIZE": report.memory.cache_bytes
        },
        " If not zero, give the interpreter a MicroResourceVariables of this size. ": {
            "RESOURCE_VARIABLES": len(variables)
        },
        f"{overlaps} Inference may overwrite the inputs: write all of them before each, and read the outputs first. ": {
            "INPUT_COUNT": len(graph.inputs),
            "OUTPUT_COUNT": len(graph.outputs),
            "IO_SHARES_MEMORY": int(bool(shared)),
        },
    }
    for side, tensors in (("input", graph.inputs), ("output", graph.outputs)):
        for index, tensor in enumerate(tensors):
            meaning = ": real value = SCALE * (stored value - ZERO_POINT)" if _is_quantised(tensor) else ""
            facts = {f"{side.upper()}_{index}_{key}": value for key, value in _edge_facts(tensor).items()}
            blocks[f" {side.capitalize()} {index}{meaning}. "] = facts
    body = "".join(
        f"/*{comment}*/\n{defines({f'{macro}_{key}': value for key, value in values.items()})}\n"
        for comment, values in blocks.items()
    )
    return header(
        f"{macro}_DATA_H", "#include <stdint.h>", f"{body}extern const uint8_t {prefix}_data[{macro}_DATA_SIZE];\n"
    )


def _is_quantised(tensor: Tensor) -> bool:
    return tensor.quantisation is not None and tensor.dtype.kind in "iu" and math.isfinite(tensor.q.scale)


def _edge_facts(tensor: Tensor) -> dict[str, object]:
    facts = {
        "NAME": c_string(tensor.name),
        "TYPE": c_type(tensor.dtype.name),
        "RANK": len(tensor.shape),
        "SHAPE": "{" + ", ".join(map(str, tensor.shape or (1,))) + "}",
        "ELEMENTS": tensor.size,
        "BYTES": tensor.nbytes,
    }
    return facts | (
        {"SCALE": c_float(tensor.q.scale), "ZERO_POINT": tensor.q.zero_point} if _is_quantised(tensor) else {}
    )


def _model_source(compiled: bytes, prefix: str) -> bytes:
    macro = prefix.upper()
    opening = f"""\
#include "{prefix}_data.h"

/* To place the model where the NPU can read it, define {macro}_SECTION as the name of a linker section, in quotes. */
#ifdef {macro}_SECTION
__attribute__((section({macro}_SECTION)))
#endif
__attribute__((aligned({_ALIGNMENT})))
"""
    return opening.encode() + byte_array(f"const uint8_t {prefix}_data[{macro}_DATA_SIZE]", compiled)


def _resolver(compiled: CompiledModel, prefix: str) -> str:
    labels = operators_left(compiled)
    lines = "".join(
        f"    if (resolver.{RESOLVER_METHODS[label]}() != kTfLiteOk) return kTfLiteError;\n"
        if label in RESOLVER_METHODS
        else f"    /* TFLM has no kernel for {c_string(label)}. The resolver has room for yours. */\n"
        for label in labels
    )
    return f"""\
#ifndef {prefix.upper()}_RESOLVER_H
#define {prefix.upper()}_RESOLVER_H

#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"

using {prefix}_resolver_t = tflite::MicroMutableOpResolver<{len(labels)}>;

/* Registers exactly the operators that the compiled model has. */
inline TfLiteStatus {prefix}_add_operators({prefix}_resolver_t &resolver)
{{
{lines}    return kTfLiteOk;
}}

#endif
"""
