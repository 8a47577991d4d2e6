"""The command that lists the targets, or shows some in full."""

import argparse
import json
from dataclasses import asdict

from npu_core.target import Target, resolve_target
from npu_core.target.profiles import builtin_profiles
from npu_core.target.target import Firmware
from npu_gate.report.terminal import columns, screen_width, show, wrapped
from npu_gate.units import format_bytes


def targets_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME_OR_FILE", help="Show these in full, with their sources.")
    parser.add_argument("--json", action="store_true", help="Print them as JSON.")


def targets_command(arguments: argparse.Namespace) -> int:
    targets = [resolve_target(name) for name in arguments.names or builtin_profiles()]
    if arguments.json:
        from npu_gate.describe.system import describe_target

        records = [
            describe_target(t).model_dump()
            | {"description": t.description, "cpu": t.cpu, "firmware": asdict(t.firmware)}
            for t in targets
        ]
        print(json.dumps(records, indent=1))
    else:
        show("\n\n".join(map(_in_full, targets)) if arguments.names else _listing(targets))
    return 0


def _capacities(target: Target) -> list[str]:
    sizes, system = target.capacities, target.system
    dram = sizes.dram_bytes if "Dram" in (system.arena, system.constants) else None
    return ["" if size is None else format_bytes(size) for size in (sizes.sram_bytes, sizes.flash_bytes, dram)]


def _clock(target: Target) -> str:
    return f"{target.system.clock_hz / 1e6:g} MHz"


def _listing(targets: list[Target]) -> str:
    boards = [[t.name, t.npu.name, _clock(t), t.system.memory_mode, *_capacities(t)] for t in targets if t.is_board]
    others = [[t.name, _clock(t), t.system.system_config, t.system.memory_mode] for t in targets if not t.is_board]
    lines = columns([["Board", "NPU", "Clock", "Memory mode", "SRAM", "Flash", "DRAM"], *boards], "<<><>>>")
    lines += ["", *columns([["Reference system", "Clock", "System", "Memory mode"], *others], "<><<")]
    return "\n".join([*lines, "", "`npu-gate targets NAME` shows one in full. --target also takes your own profile."])


def _delivery(firmware: Firmware) -> str:
    how = "Flashed as the compiled file" if firmware.flashes_raw_model else "Linked as a C array"
    return how + (", and may be copied to SRAM" if firmware.weights_in_sram else "")


def _in_full(target: Target) -> str:
    sram, flash, dram = _capacities(target)
    firmware = target.firmware
    facts = {
        "Target": target.name,
        "About": target.description,
        "NPU": f"{target.npu.name} at {_clock(target)}",
        "SRAM": sram,
        "Flash": flash,
        "DRAM": dram,
        "CPU": target.cpu + (f" at {target.cpu_clock_hz / 1e6:g} MHz" if target.cpu_clock_hz else ""),
        "Runtime": firmware.runtime + (f" of {firmware.tflm_date}" if firmware.tflm_date else ""),
        "Operators": ", ".join(firmware.operators or ()),
        "I/O types": ", ".join(firmware.io_types or ()),
        "Model": _delivery(firmware),
        "Compiler": target.vela_executable,
        "Source": target.source,
    }
    lines = [line for key, text in facts.items() if text for line in wrapped(text, screen_width(), f"{key:<10}")]
    return "\n".join([*lines, "", *columns([[line] for line in target.system.ini().splitlines()], "<")])
