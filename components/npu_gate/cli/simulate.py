"""The command that runs a compiled model on the simulator, or lists its command streams."""

import argparse
import io
import logging
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

from npu_core.support.errors import InputError
from npu_gate.cli.progress import erase_progress

if TYPE_CHECKING:
    from npu_core.graph import Array

log = logging.getLogger(__name__)


def simulate_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="COMPILED", type=Path, help="A compiled .tflite, a .pte, or a folder that holds one."
    )
    parser.add_argument(
        "--input",
        metavar="NPZ",
        type=Path,
        help="Arrays input_0, input_1, ... in the model's own types, each with a leading sample axis.",
    )
    parser.add_argument("--output", metavar="NPZ", type=Path, help="Gets output_0, output_1, ... in the same way.")
    parser.add_argument(
        "--list",
        nargs="?",
        const="operations",
        choices=("operations", "registers"),
        help="Print the command streams instead of running them.",
    )


def simulate_command(arguments: argparse.Namespace) -> int:
    import numpy as np

    from npu_core.executorch.program import is_pte
    from npu_core.simulate import Simulator
    from npu_gate.workspace.artifact import COMPILED, PROGRAM, program_view, read_input
    from npu_gate.workspace.output import write_whole

    source, target = arguments.input, arguments.output
    if (source, target).count(None) != (2 if arguments.list else 0):
        raise InputError("Give both --input and --output, or --list alone.")
    path = arguments.model
    if path.is_dir():
        path /= PROGRAM if (path / PROGRAM).is_file() else COMPILED
    data = read_input(path)
    compiled = program_view(data) if is_pte(data) else data
    if arguments.list:
        print(_listing(compiled, registers=arguments.list == "registers"))
        return 0
    if target.resolve() in (path.resolve(), source.resolve()):
        raise InputError(f"--output {target} would replace a file that it is made from. Choose another name.")
    simulator = Simulator(compiled)
    inputs = _read_inputs(source, len(simulator.graph.inputs))
    log.info("Simulating")
    outputs = simulator.run(inputs)
    archive = io.BytesIO()
    np.savez(archive, allow_pickle=False, **{f"output_{index}": values for index, values in enumerate(outputs)})
    write_whole(target, archive.getvalue())
    erase_progress()
    npu = (
        simulator.programs[0].config.name if simulator.programs else "the CPU alone, as nothing is compiled for an NPU"
    )
    print(f"Simulated {len(inputs[0])} samples on {npu}, and wrote {target}.")
    return 0


def _listing(compiled: bytes, *, registers: bool) -> str:
    from npu_core.hardware.listing import list_operations, list_registers
    from npu_core.vela.compiled import read_compiled

    calls = read_compiled(compiled).calls
    if not calls:
        raise InputError("The model has no command stream. Compile it first, with npu-gate compile.")
    return "\n\n".join((list_registers if registers else list_operations)(call.payload) for call in calls)


def _read_inputs(path: Path, count: int) -> "list[Array]":
    import numpy as np

    from npu_core.data.source import check_read_size, reading

    names = [f"input_{index}" for index in range(count)]
    with reading(path, "an .npz file"), zipfile.ZipFile(path) as archive:
        held = [member.removesuffix(".npy") for member in archive.namelist()]
        if not set(names) <= set(held):
            raise InputError(f"{path} must hold the arrays {names}, but it holds {held}.")
        check_read_size(sum(member.file_size for member in archive.infolist()), str(path))
        return [np.lib.format.read_array(archive.open(f"{name}.npy"), allow_pickle=False) for name in names]
