"""What the settings refer to: the target, the compiler, the data and the cache, each opened when first needed."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, astuple, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from npu_core.estimate import Goal, Judge, Limits
from npu_core.estimate.timing_correction import TimingCorrection
from npu_core.support.cache import Cache, content_key
from npu_core.support.errors import InputError
from npu_core.target import Capacities, Target, load_system, resolve_target
from npu_core.target.profiles import builtin_profiles
from npu_core.vela import Compiler, VelaOptions
from npu_gate.budgets import RESOURCES
from npu_gate.settings import GROUPS, OPTIONS, Settings
from npu_gate.settings.fields import SEARCHES, StageName
from npu_gate.workspace.artifact import History, Share
from npu_gate.workspace.samples import open_samples
from npu_gate.workspace.terms import Terms

if TYPE_CHECKING:
    from npu_core.data import Dataset


_DATA_SETS = ("calibration", "evaluation")
TimingFit = Callable[[str, "Context"], TimingCorrection]


@dataclass(frozen=True)
class Carried:
    """What earlier stages settled, which holds unless the settings say otherwise."""

    target: Target | None = None
    timing_correction: TimingCorrection | None = None
    weights_in_sram: bool = False
    share: Share | None = None
    is_for_executorch: bool = False


class Context:
    """The target, compiler, data and cache of a run, each opened when it is first needed.

    `fit_timings` turns the user's measurements into a correction.
    """

    def __init__(
        self, settings: Settings, stack: ExitStack, fit_timings: TimingFit, carried: Carried | None = None
    ) -> None:
        self.settings, self._stack, self._fit_timings = settings, stack, fit_timings
        self._carried = carried or Carried()
        self.cache = Cache.default() if settings.cache else Cache(None)

    def changed(self, settings: Settings, **carried: Any) -> "Context":
        """A context for other settings, which keeps the data sets that are open if it names the same ones."""
        other = Context(settings, self._stack, self._fit_timings, replace(self._carried, **carried))
        if all(getattr(settings, name) == getattr(self.settings, name) for name in GROUPS["data"].model_fields):
            vars(other).update({name: vars(self)[name] for name in _DATA_SETS if name in vars(self)})
        return other

    def continuing(self, history: History) -> "Context":
        """The context for a model that earlier stages have worked on."""
        target = history.target
        is_for_executorch = history.source.format == "pte" or (
            target is not None and target.firmware.runtime == "executorch"
        )
        context = self
        if target is not None or is_for_executorch:
            context = self.changed(
                self.settings, target=target or self._carried.target, is_for_executorch=is_for_executorch
            )
        if self.settings.together and context.has_target and (share := history.shares.get(context.named_target.name)):
            return context.changed(self.settings, share=share, weights_in_sram=share.weights_in_sram)
        return context

    def judging(self, history: History, terms: Terms) -> "Context":
        """The context for the gate, in which `terms` hold wherever the settings are silent."""
        settings = terms.applied_to(self.settings)
        # Timings belong to the board that they were taken on.
        same_board = history.target is not None and history.target.digest == self.named_target.digest
        correction = terms.timing_correction if same_board and "measurements" not in settings.model_fields_set else None
        if settings is self.settings and not correction and not history.weights_in_sram and not self._carried.share:
            return self
        return self.changed(settings, timing_correction=correction, weights_in_sram=history.weights_in_sram, share=None)

    def local(self, location: str | Path) -> Path:
        """A path to read, which for a URL is a copy that lasts as long as this context."""
        if "://" not in str(location):
            return Path(location).expanduser()
        from npu_gate.stores.transfer import local_copy

        return self._stack.enter_context(local_copy(str(location)))

    @property
    def has_target(self) -> bool:
        return bool(self.settings.target or self._carried.target)

    @cached_property
    def target(self) -> Target:
        """The target as builds are judged on it: with the user's timings, and with the weights where they will be."""
        target, correction = self.named_target, self.timing_correction
        if self._carried.weights_in_sram and self.may_hold_weights_in_sram:
            target = replace(target, system=target.system.with_constants_in_sram())
        return replace(target, cycles_scale=correction.cycles_scale if correction else 1.0)

    @property
    def is_placement_settled(self) -> bool:
        """Whether it is decided already where the weights lie."""
        return self._carried.share is not None or not self.may_hold_weights_in_sram

    @property
    def may_hold_weights_in_sram(self) -> bool:
        """Whether the firmware can copy the model to SRAM, and the user has not said where it lies."""
        system = self.named_target.system
        is_free = self.settings.memory_mode is None and system.arena == "Sram" and system.constants != "Sram"
        return is_free and self.named_target.firmware.weights_in_sram

    @cached_property
    def named_target(self) -> Target:
        """The target and runtime as the settings, or else an earlier stage, name them."""
        target = self._named_hardware()
        # A stock firmware cannot be taken to have another runtime: only the user can say that it was replaced.
        is_users = target.firmware.runtime == "tflm" and target.firmware.operators is None
        implied = self._carried.is_for_executorch and is_users
        return target.with_runtime(self.settings.runtime or ("executorch" if implied else target.firmware.runtime))

    def _named_hardware(self) -> Target:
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
        if (stored := self._carried.target) and not (
            settings.system_config or settings.memory_mode or settings.vela_config
        ):
            stored = _as_built_in(stored) if stored.name in builtin_profiles() and not stored.named_by_file else stored
            # A folder is data: it does not get to name a program to run.
            return replace(stored, vela_executable=settings.vela_executable, cycles_scale=1.0)
        raise InputError("Name a target, such as --target ethos-u55-256. `npu-gate targets` lists them.")

    @cached_property
    def timing_correction(self) -> TimingCorrection | None:
        measurements = self.settings.measurements
        return self._carried.timing_correction if measurements is None else self._fit_timings(measurements, self)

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
        return Limits(**{kind.figure: getattr(self.settings, kind.setting) for kind in RESOURCES.values()})

    @cached_property
    def goal(self) -> Goal:
        """The limits: the user's budgets, and the target's capacities where there is none or a board has less."""
        if self._carried.share:
            return Goal(self._carried.share.limits, self.settings.minimise)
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
        return open_samples("calibration", self.settings, self.local)

    @cached_property
    def evaluation(self) -> "Dataset | None":
        return open_samples("evaluation", self.settings, self.local)

    def fingerprint(self, stage: StageName) -> tuple[object, ...] | None:
        """The settings that affect `stage`, with each file's content in place of its path. None if one names code."""
        given = {name: value for name, value in self.settings.given().items() if stage in OPTIONS[name].affects}
        if any(OPTIONS[name].is_code(value) for name, value in given.items()):
            return None
        parts: list[object] = []
        if stage in SEARCHES and self.has_target:
            parts += [self.target, self.judge.compiler.version, self.goal]
        for name, value in given.items():
            if name in _DATA_SETS:
                parts.append((name, getattr(self, name).digest))
            elif name not in GROUPS["target"].model_fields and name not in GROUPS["data"].model_fields:
                path = self.local(value) if OPTIONS[name].names == "path" else None
                parts.append((name, content_key(path.read_bytes()) if path and path.is_file() else value))
        return tuple(parts)


def _as_built_in(stored: Target) -> Target:
    """A built-in target as it is defined today, and not as a folder says. Only a system of the user's own is kept."""
    own, system = resolve_target(stored.name), stored.system
    if own.npu != stored.npu:  # in npu-gate 0.1, a profile's file could bear a built-in name
        return stored
    if system.is_arms:
        system = load_system(own.npu, system.system_config, system.memory_mode)
    elif system.system_config == own.system.system_config and not own.system.is_arms:
        system = replace(system, clock_hz=own.system.clock_hz, ports=own.system.ports, timings=own.system.timings)
    sizes = zip(astuple(stored.capacities), astuple(own.capacities), strict=True)
    capacities = Capacities(*(min((size for size in pair if size is not None), default=None) for pair in sizes))
    return replace(own, system=system, capacities=capacities)
