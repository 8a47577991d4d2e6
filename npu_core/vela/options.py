"""Vela's options, as its command takes them and as its compiler core does."""

from dataclasses import dataclass
from typing import Literal

from npu_core.target import Target
from npu_core.target.system import ARM_CONFIG

Strategy = Literal["Performance", "Size"]
Allocator = Literal["HillClimb", "LinearAlloc"]


@dataclass(frozen=True)
class VelaOptions:
    """The settings of one compilation."""

    strategy: Strategy = "Performance"
    arena_cache_bytes: int | None = None
    """What Vela aims for where the arena is in SRAM, and the cache's hard size where it is not."""
    allocator: Allocator = "HillClimb"
    alignment_bytes: int = 16
    on_cpu: tuple[str, ...] = ()
    """The kinds of operator that Vela is told to leave to the CPU, because it cannot compile them correctly."""

    def __str__(self) -> str:
        return self.strategy + ("" if self.arena_cache_bytes is None else f", arena cache {self.arena_cache_bytes:,} B")


def command_arguments(target: Target, options: VelaOptions, ini_path: str) -> list[str]:
    """The arguments of the `vela` command.

    `ini_path` holds `System.ini()`, and is used unless the system is one of Arm's.
    """
    system = target.system
    arguments = ["--accelerator-config", target.npu.name, "--config", ARM_CONFIG if system.is_arms else ini_path]
    arguments += ["--system-config", system.system_config, "--memory-mode", system.memory_mode]
    arguments += ["--optimise", options.strategy, "--tensor-allocator", options.allocator]
    arguments += ["--cpu-tensor-alignment", str(options.alignment_bytes)]
    if options.arena_cache_bytes is not None:
        arguments += ["--arena-cache-size", str(options.arena_cache_bytes)]
    return arguments + (["--ignore-ops", ",".join(options.on_cpu)] if options.on_cpu else [])


def core_arguments(target: Target, options: VelaOptions) -> tuple[str, str, str]:
    """The architecture, system and options that the command would hand to the core."""
    npu, system = target.npu, target.system
    sizes = (options.arena_cache_bytes, system.cache_bytes, npu.address_space_bytes)
    ignored = f"ignore_ops={','.join(options.on_cpu)}\n" if options.on_cpu else ""
    return (
        f"Ethos{npu.family.upper()}",
        f"[architecture]\nmacs={npu.macs // npu.cores}\ncores={npu.cores}\n"
        f"[vela]\nsystem_config_name={system.system_config}\nmemory_mode_name={system.memory_mode}\n{system.ini()}",
        "[compiler]\nenable_db=true\noutput_format=TFLite\ncop_format=COP1\n"
        f"[scheduler]\noptimize={options.strategy}\narena_size_limit={next(s for s in sizes if s is not None)}\n"
        f"cpu_tensor_alignment={options.alignment_bytes}\ntensor_allocator={options.allocator}\n"
        f"[graph]\nsoftmax_int16_neg_exp_range=10.0\n{ignored}",
    )
