"""Compiles a model and gives the figures of the result: the oracle of every search."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from npu_core.estimate.figures import Figures, estimate_figures
from npu_core.estimate.goal import Goal
from npu_core.estimate.subgraphs import with_schedule_of
from npu_core.estimate.transposes import TransposeCorrection
from npu_core.graph import read_model
from npu_core.graph.read import is_tflite
from npu_core.support.cache import content_key
from npu_core.support.threads import parallel_map
from npu_core.target import Target
from npu_core.vela import Build, Compiler, VelaError, VelaOptions
from npu_core.vela.compiled import CompiledModel, read_compiled
from npu_core.vela.options import Strategy

_SMALLEST_CACHE_BYTES = 1024
_DEFAULT_OPTIONS = VelaOptions()


@dataclass(frozen=True)
class Rewrite:
    """One change to the graph and what it saved on the build before it; a negative saving is its price."""

    name: str
    description: str
    sram_bytes_saved: int = 0
    cycles_saved: int = 0
    flash_bytes_saved: int = 0
    confirmed_cycles_saved: int = 0
    """`cycles_saved`, or less if the count of the command stream falls by a smaller share."""


@dataclass(frozen=True)
class Candidate:
    """A compiled model with its figures."""

    build: Build
    figures: Figures
    rewrites: tuple[Rewrite, ...] = ()
    """Empty for stock Vela's build of the untouched model."""


class Judge:
    """Compiles models for one target, and works out their figures.

    `base` holds the user's allocator and alignment. A `strategy`, or an arena cache size in `base`, is one that the
    user fixed. They all override the options that a search asks for.
    """

    def __init__(
        self,
        target: Target,
        compiler: Compiler | None = None,
        *,
        base: VelaOptions = _DEFAULT_OPTIONS,
        strategy: Strategy | None = None,
        reserve_bytes: int | None = None,
    ) -> None:
        self.target, self.compiler = target, compiler or Compiler(target)
        self.base, self.strategy, self.reserve_bytes = base, strategy, reserve_bytes
        self._counts: dict[str, int] = {}
        self._transposes = TransposeCorrection(self.compiler)

    def permitted(self, options: VelaOptions) -> VelaOptions:
        """The nearest options that the user and the target allow."""
        cache, system = options.arena_cache_bytes, self.target.system
        if cache is not None:
            # A dedicated cache is as large as its memory mode says, and no larger.
            dedicated = system.cache_bytes if system.arena != "Sram" else None
            cache = max(0, min(cache, self.target.npu.address_space_bytes if dedicated is None else dedicated))
        if self.base.arena_cache_bytes is not None:
            cache = self.base.arena_cache_bytes
        return replace(self.base, strategy=self.strategy or options.strategy, arena_cache_bytes=cache)

    def judge(self, model: bytes, options: VelaOptions = _DEFAULT_OPTIONS) -> Candidate:
        build = self.compiler.compile(model, self.permitted(options))
        compiled = read_compiled(build.compiled)
        build = self.corrected(build, compiled)
        return Candidate(build, estimate_figures(compiled, self.target, build.cycles, self.reserve_bytes))

    def corrected(self, build: Build, compiled: CompiledModel) -> Build:
        """`build` with the steps of its main graph, and with the counted cost of its transposes."""
        if not is_tflite(build.model):  # a TOSA graph has no operators to compile alone, so its whole stream is counted
            from npu_core.estimate.stream import estimate_streams

            return replace(build, cycles=max(build.cycles, estimate_streams(compiled, self.target).estimated_cycles))
        if len(compiled.model.subgraphs) > 1 and build.steps:
            build = with_schedule_of(read_model(build.model).graph, build, self.compiler)
        if self._transposes.is_needed(build):
            build = self._transposes.apply(build, read_model(build.model).graph)
        return build

    def counted_cycles(self, candidate: Candidate) -> int:
        """A second estimate of a build's cycles, from the work in its command streams."""
        from npu_core.estimate.stream import count_cycles

        key = content_key(candidate.build.compiled)
        if key not in self._counts:
            self._counts[key] = count_cycles(read_compiled(candidate.build.compiled), self.target)
        return round(self._counts[key] * self.target.cycles_scale) + candidate.figures.cpu_cycles

    def with_rewrite(self, before: Candidate, after: Candidate, name: str, description: str) -> Candidate:
        """`after` as the result of one more rewrite of `before`, with their difference as that rewrite's saving."""
        old, new = before.figures, after.figures
        counted = round(old.cycles * (1 - self.counted_cycles(after) / max(self.counted_cycles(before), 1)))
        saved = old.sram_bytes - new.sram_bytes, old.cycles - new.cycles, old.flash_bytes - new.flash_bytes
        rewrite = Rewrite(name, description, *saved, confirmed_cycles_saved=min(saved[1], counted))
        return replace(after, rewrites=(*before.rewrites, rewrite))

    def judge_many(self, requests: Iterable[tuple[bytes, VelaOptions]]) -> list[Candidate | VelaError]:
        """Compile on all cores, in the order asked. A model that crashes Vela gives its error as its result."""

        def attempt(request: tuple[bytes, VelaOptions]) -> Candidate | VelaError:
            try:
                return self.judge(*request)
            except VelaError as error:
                return error

        return parallel_map(attempt, requests)

    def arena_for(self, goal: Goal, like: Figures) -> int | None:
        """The arena cache size at which a build with the overheads of `like` just meets the SRAM limit."""
        if goal.limits.sram_bytes is None:
            return None
        adjustable = like.tensor_bytes if self.target.system.arena == "Sram" else like.cache_bytes
        return max(goal.limits.sram_bytes - (like.sram_bytes - adjustable), 0) // 16 * 16

    def stock(self, model: bytes, goal: Goal) -> list[Candidate]:
        """The best that Vela's own options give, best first. Raises if Vela cannot compile the model at all."""
        tried: dict[VelaOptions, Candidate | VelaError] = {}

        def attempt(*wanted: VelaOptions) -> list[Candidate]:
            fresh = [options for options in dict.fromkeys(map(self.permitted, wanted)) if options not in tried]
            tried.update(zip(fresh, self.judge_many((model, options) for options in fresh), strict=True))
            return sorted((c for c in tried.values() if isinstance(c, Candidate)), key=lambda c: goal.rank(c.figures))

        found = attempt(VelaOptions(), VelaOptions("Size"), VelaOptions(arena_cache_bytes=_SMALLEST_CACHE_BYTES))
        if not found:
            raise next(error for error in tried.values() if isinstance(error, VelaError))
        least, most = (pick(candidate.figures.sram_bytes for candidate in found) for pick in (min, max))
        limit, sample = goal.limits.sram_bytes, found[0].figures
        if limit is not None and least <= limit < most:
            # Vela treats the size as a wish and may overshoot it, so ask for a little less too.
            size = self.arena_for(goal, sample) or 0
            found = attempt(*(VelaOptions(arena_cache_bytes=size * share // 100) for share in (100, 95, 85)))
        if goal.minimise == "sram" and found[0].figures.sram_bytes > least:
            overhead = sample.sram_bytes - (sample.cache_bytes or sample.tensor_bytes)
            found = attempt(
                *(VelaOptions(arena_cache_bytes=least - overhead + (most - least) * n // 5) for n in (1, 2, 3, 4))
            )
        return found
