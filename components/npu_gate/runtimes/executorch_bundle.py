"""The C sources and the CMake target that run a .pte on ExecuTorch."""

from pathlib import Path

from npu_core.estimate.runtime import CACHE_LINE_BYTES
from npu_core.executorch.delegate import ALIGNMENT
from npu_core.executorch.graph_view import view_of
from npu_core.executorch.memory import memory_of
from npu_core.executorch.program import SCALAR_TYPE_CODES, Program, TensorValue
from npu_core.support.integers import round_up
from npu_core.vela.compiled import read_compiled
from npu_gate.firmware.c_source import c_bytes, c_string
from npu_gate.firmware.facts import commented, interface_macros
from npu_gate.firmware.golden import golden_data
from npu_gate.firmware.manifest import FOLDER
from npu_gate.firmware.template import render
from npu_gate.report.model import Report
from npu_gate.runtimes.runtime import Shipment

_TEMPLATES = Path(__file__).with_name("templates")


def bundle_files(shipment: Shipment, report: Report, name: str) -> dict[str, bytes]:
    """The bundle, by the files' names in the output folder. `name` starts its sources and symbols."""
    program = view_of(shipment.data).program
    layout, pool_start = _layout(program)
    golden = golden_data(shipment.tflite, read_compiled(shipment.tflite), None, report.verification.status)
    values = layout | {
        "name": name,
        "NAME": name.upper(),
        "blocks": commented(_macros(shipment, program, report, pool_start), name),
        "bytes": c_bytes(shipment.data),
        "cache_line": CACHE_LINE_BYTES,
        "raw": False,
        "has_cache": report.memory.cache_bytes > 0,
        "in_sram": report.target.constants == "Sram",
        "golden": golden is not None,
    }
    texts = {part: render(part, values) for part in ("data.h", "data.c")}
    texts |= {part: render(part, values, _TEMPLATES) for part in ("runner.h", "runner.cc")}
    if golden:
        texts |= {part: render(part, values | golden.template_values()) for part in ("golden.h", "golden.c")}
    banner = f"/* Made by npu-gate for the ExecuTorch program with SHA-256\n   {report.sha256} */\n"
    files = {f"{FOLDER}/{name}_{part}": (banner + text).encode() for part, text in texts.items()}
    return files | {f"{FOLDER}/CMakeLists.txt": render("CMakeLists.txt", values, _TEMPLATES).encode()}


def _layout(program: Program) -> tuple[dict[str, object], int]:
    """Where each buffer is in the arena, as a template's values; and where they end and the method's pool starts."""
    end = memory_of(program).scratch_bytes

    def take(size: int) -> int:
        nonlocal end
        start, end = end, end + round_up(size, ALIGNMENT)
        return start

    starts = [take(size) for size in program.buffer_bytes]
    offsets: dict[TensorValue, int] = {
        tensor: starts[tensor.place.buffer - 1] + tensor.place.offset if tensor.place else take(tensor.nbytes)
        for tensor in dict.fromkeys(program.inputs + program.outputs)
        if tensor.data is None
    }
    inputs = [
        {
            "index": index,
            "offset": offsets[tensor],
            "type": SCALAR_TYPE_CODES[tensor.dtype],
            "rank": len(tensor.sizes),
            "sizes": ", ".join(map(str, tensor.sizes or (0,))),
            "order": ", ".join(map(str, tensor.dim_order or (0,))),
        }
        for index, tensor in enumerate(program.inputs)
    ]
    outputs = [
        {"index": index, "offset": offsets[tensor], "size": tensor.nbytes}
        for index, tensor in enumerate(program.outputs)
        if tensor.place is None and tensor.data is None and tensor not in program.inputs
    ]
    buffers = [{"offset": start, "size": size} for start, size in zip(starts, program.buffer_bytes, strict=True)]
    return {"buffers": buffers, "buffer_count": len(buffers), "inputs": inputs, "unplanned_outputs": outputs}, end


def _macros(shipment: Shipment, program: Program, report: Report, pool_start: int) -> dict[str, dict[str, object]]:
    target, memory = report.target, report.memory
    kernels = ",".join(dict.fromkeys(call.name for call in program.kernels))
    return {
        "The program, and the method to run.": {
            "DATA_SIZE": len(shipment.data),
            "SHA256": c_string(report.sha256),
            "METHOD": c_string(program.method),
        },
        "What it was compiled for. The driver refuses it on any other NPU.": {
            "TARGET": c_string(target.name),
            "NPU": c_string(target.npu),
            "MEMORY_MODE": c_string(target.memory_mode),
        },
        "The CPU kernels to link, as EXECUTORCH_SELECT_OPS_LIST takes them.": {"KERNELS": c_string(kernels)},
        f"The arena goes in {target.arena}, the program in {target.constants}. The arena has three parts.": {
            "ARENA_SIZE": memory.arena_bytes,
            "SCRATCH_SIZE": memory.tensor_bytes,
            "PLANNED_SIZE": pool_start - memory.tensor_bytes,
            "METHOD_POOL_SIZE": memory.arena_bytes - pool_start,
        },
        "The SRAM for the back end's ethosu_fast_scratch; zero when it needs none.": {"CACHE_SIZE": memory.cache_bytes},
        "The method's tensors. Shapes are in the order of memory.": {
            "INPUT_COUNT": len(program.inputs),
            "OUTPUT_COUNT": len(program.outputs),
        },
        **interface_macros(shipment.compiled.model.graph, report.preprocessing),
    }
