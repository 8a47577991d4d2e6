"""What the settings refer to: the target, the compiler, the data and the cache, each opened when first needed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from npu_core.cache import Cache
from npu_core.errors import InputError
from npu_core.estimate import Goal, Judge, Limits
from npu_core.target import Target, resolve_target
from npu_core.vela import Compiler, VelaOptions
from npu_gate.settings import Settings

if TYPE_CHECKING:
    from npu_core.data import Dataset
    from npu_core.estimate.calibration import Calibration


class Context:
    """`compiled_for` is the target that an earlier stage used, which holds unless the settings name one."""

    def __init__(self, settings: Settings, stack: ExitStack, compiled_for: Target | None = None) -> None:
        self.settings, self._stack, self._compiled_for = settings, stack, compiled_for
        self.cache = Cache.default() if settings.cache else Cache(None)

    def local(self, location: str | Path) -> Path:
        """A path to read, which for a URL is a copy that lasts as long as this context."""
        if "://" not in str(location):
            return Path(location).expanduser()
        from npu_gate.stores.transfer import local_copy

        return self._stack.enter_context(local_copy(str(location)))

    @property
    def has_target(self) -> bool:
        return bool(self.settings.target or self._compiled_for)

    @cached_property
    def target(self) -> Target:
        calibration = self.timing_calibration
        return replace(self.uncalibrated_target, cycles_scale=calibration.cycles_scale if calibration else 1.0)

    @cached_property
    def uncalibrated_target(self) -> Target:
        settings = self.settings
        if len(settings.target) > 1:
            raise InputError("A single stage takes one --target. `npu-gate run` takes several.")
        if settings.target:
            name = settings.target[0]
            target = resolve_target(
                str(self.local(name)) if "://" in name else name,
                system_config=settings.system_config,
                memory_mode=settings.memory_mode,
                vela_config=settings.vela_config and str(self.local(settings.vela_config)),
                vela_executable=settings.vela_executable,
            )
            if "://" in name and target.vela_executable != settings.vela_executable:
                raise InputError("A downloaded profile may not name a program to run. Give it with --vela-executable.")
            return target
        if self._compiled_for and not (settings.system_config or settings.memory_mode or settings.vela_config):
            # A folder is data: it does not get to name a program to run, nor to calibrate the verdict on itself.
            return replace(self._compiled_for, vela_executable=settings.vela_executable, cycles_scale=1.0)
        raise InputError("Name a target, such as --target ethos-u55-256. `npu-gate targets` lists them.")

    @cached_property
    def timing_calibration(self) -> "Calibration | None":
        if self.settings.measurements is None:
            return None
        from npu_gate.stages.calibrate import calibrate_target

        return calibrate_target(self.settings.measurements, self)

    @cached_property
    def judge(self) -> Judge:
        settings, system = self.settings, self.target.system
        most = (
            system.cache_bytes if system.arena != "Sram" and system.cache_bytes else self.target.npu.address_space_bytes
        )
        if (settings.arena_cache_size or 0) > most:
            raise InputError(
                f"--arena-cache-size is more than the {most:,} bytes that {system.memory_mode} has on this NPU."
            )
        base = VelaOptions(
            arena_cache_bytes=settings.arena_cache_size,
            allocator=settings.allocator,
            alignment_bytes=settings.alignment,
        )
        compiler = Compiler(self.target, cache=self.cache, timeout_s=settings.compile_timeout)
        return Judge(
            self.target, compiler, base=base, strategy=settings.strategy, reserve_bytes=settings.runtime_reserve
        )

    @cached_property
    def user_limits(self) -> Limits:
        s = self.settings
        return Limits(s.max_sram, s.max_flash, s.max_dram, s.max_cycles, s.max_latency, s.max_cpu_operators)

    @cached_property
    def goal(self) -> Goal:
        """The user's budgets; the target's capacities where there is none, or where a board has less."""
        limits = asdict(self.user_limits)
        capacities, system = asdict(self.target.capacities), self.target.system
        if system.arena != "Sram" and system.cache_bytes is not None and not self.target.is_board:
            capacities["sram_bytes"] = system.cache_bytes
        if "Dram" not in (system.arena, system.constants):
            del capacities["dram_bytes"]
        for name, capacity in capacities.items():
            if capacity is not None and (limits[name] is None or (self.target.is_board and capacity < limits[name])):
                limits[name] = capacity
        return Goal(Limits(**limits), self.settings.minimise)

    @cached_property
    def calibration(self) -> "Dataset | None":
        return self._dataset(self.settings.calibration)

    @cached_property
    def evaluation(self) -> "Dataset | None":
        settings = self.settings
        if settings.evaluation is None:
            for name in ("min_accuracy", "max_accuracy_drop", "metric"):
                if getattr(settings, name) is not None:
                    raise InputError(
                        f"--{name.replace('_', '-')} needs samples to measure on. Give them with --evaluation."
                    )
        return self._dataset(settings.evaluation)

    def _dataset(self, location: str | None) -> "Dataset | None":
        if location is None:
            return None
        from npu_core.data import open_dataset

        return open_dataset(self.local(location), self.settings.input_scale)


@contextmanager
def opened(settings: Settings | Context, compiled_for: Target | None = None) -> Iterator[Context]:
    """Stages take either, so that a run of several opens and downloads everything once."""
    if isinstance(settings, Context):
        yield settings
        return
    with ExitStack() as stack:
        context = Context(settings, stack, compiled_for)
        stack.callback(context.cache.trim)
        yield context
