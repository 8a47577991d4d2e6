"""Compiles with a `vela` executable, such as the version that a vendor's board support package pins."""

import csv
import tempfile
from pathlib import Path

from npu_core.support.process import ChildError, run_child
from npu_core.target import Target
from npu_core.vela.build import Build, refusals_in
from npu_core.vela.options import VelaOptions, command_arguments

_MEMORY_COLUMNS = {"Sram": "sram", "Dram": "dram", "OnChipFlash": "on_chip_flash", "OffChipFlash": "off_chip_flash"}


def command_version(executable: str) -> str:
    return run_child(executable, [executable, "--version"], b"", 60)[0].decode(errors="replace").strip()


def compile_with_command(
    executable: str, model: bytes, target: Target, options: VelaOptions, timeout_s: float
) -> Build:
    """A build by a `vela` executable.

    Only totals are known this way: the per-layer tables differ from one version to the next.
    """
    with tempfile.TemporaryDirectory(prefix="npu-gate-") as name:
        source, ini = Path(name, "model.tosa" if model[4:8] == b"TOSA" else "model.tflite"), Path(name, "vela.ini")
        source.write_bytes(model)
        ini.write_text(target.system.ini(), encoding="utf-8")
        command = [executable, str(source), "--output-dir", name, *command_arguments(target, options, str(ini))]
        said, _ = run_child(executable, command, b"", timeout_s)
        try:
            compiled = Path(name, "model_vela.tflite").read_bytes()
            row = next(csv.DictReader(next(Path(name).glob("*summary*.csv")).read_text(encoding="utf-8").splitlines()))
            peaks = {memory: round(float(row[f"{key}_memory_used"]) * 1024) for memory, key in _MEMORY_COLUMNS.items()}
            cycles, compute, macs, weights = (
                int(float(row[key])) for key in ("cycles_total", "cycles_npu", "nn_macs", "total_npu_encoded_weights")
            )
        except (OSError, StopIteration, KeyError, ValueError) as error:
            raise ChildError(f"{executable} did not write a model and a summary as Vela does ({error!r}).") from error
    constants = peaks["OnChipFlash"] + peaks["OffChipFlash"]
    return Build(
        model,
        compiled,
        options,
        cycles,
        compute,
        macs,
        constants,
        weights,
        peaks,
        refusals=refusals_in(said.decode(errors="replace")),
    )
