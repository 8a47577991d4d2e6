"""The build that advice is about, and experiments on it."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property

from npu_core.estimate import Candidate, Judge
from npu_core.graph import Model, read_model, write_model
from npu_core.target import Target
from npu_core.vela import Compiler, VelaError, VelaOptions
from npu_gate.describe.system import describe_figures
from npu_gate.report.model import Advice, Figures, Layer, Report
from npu_gate.report.wording import TITLES, counted, listed, rounded, savings
from npu_gate.stages.compile import compile_model
from npu_gate.workspace.artifact import History, ModelArtifact
from npu_gate.workspace.context import Context

log = logging.getLogger(__name__)

COMPILES_ON_A_PASS, COMPILES_ON_A_FAILURE = 4, 14
WORTHWHILE = 0.03
# Weights are shares of a figure, so these come before any gain: first why nothing can fit, then what does.
BLOCKS, FITS = 4.0, 2.0
HELPS = FITS - 0.5
"""Advice of this weight or more says either what fits, or why nothing can."""
_COMPARED = ("sram_bytes", "cycles", "flash_bytes")


@dataclass(frozen=True)
class Ranked:
    """A piece of advice, and how much it matters."""

    advice: Advice
    weight: float


def remark(text: str, weight: float) -> Ranked:
    return Ranked(Advice(text=text, measured=False), weight)


class AdviceContext:
    """A judged build, and a bounded number of compilations to try changes with."""

    def __init__(self, work: ModelArtifact, report: Report, context: Context, *, may_compile: bool) -> None:
        self.work, self.report, self.context, self.goal = work, report, context, context.goal
        allowed = COMPILES_ON_A_PASS if report.passed else COMPILES_ON_A_FAILURE
        # Without the build's own arguments, the gate could not make these bytes again, so no difference is a gain.
        self.compiles_left = allowed if may_compile and report.compiler.arguments else 0
        self.exceeded = self.limits_passed_by(report.figures)

    @cached_property
    def model(self) -> Model:
        """What Vela was given or, for a vendor's file, what it wrote. Experiments change a copy."""
        return read_model(self.work.model or self.work.compiled or b"")

    @cached_property
    def on_cpu(self) -> list[Layer]:
        return [layer for layer in self.report.layers if not layer.on_npu]

    def limits_passed_by(self, figures: Figures) -> set[str]:
        values = figures.model_dump()
        limits = self.goal.limits.given()
        return {name for name, limit in limits.items() if values[name] is None or values[name] > limit}

    def share_of_cycles(self, layers: list[Layer]) -> float:
        total = self.report.figures.cycles or sum(layer.cycles or 0 for layer in self.report.layers)
        return sum(layer.cycles or 0 for layer in layers) / (total or 1)

    def compile(
        self, model: Model | bytes | None = None, *, target: Target | None = None, options: VelaOptions | None = None
    ) -> Figures | None:
        """The figures of a changed model, target or options; None once the compilations are spent, or if Vela fails."""
        judge, own = self.context.judge, self.work.history.options or VelaOptions()
        if self.compiles_left <= 0:
            return None
        if target is not None:
            compiler = Compiler(target, cache=self.context.cache, timeout_s=judge.compiler.timeout_s)
            judge = Judge(target, compiler, base=judge.base, strategy=judge.strategy, reserve_bytes=judge.reserve_bytes)
        data = write_model(model) if isinstance(model, Model) else model or self.work.uncompiled
        log.info("Measuring what a change would gain")
        best = self._attempt(judge, data, options or own)
        may_shrink = best and best.figures.sram_bytes > (self.goal.limits.sram_bytes or best.figures.sram_bytes)
        if best and may_shrink and options is None and own.strategy != "Size" and self.context.settings.search != "off":
            other = self._attempt(judge, data, replace(own, strategy="Size", arena_cache_bytes=None))
            best = other if other and self.goal.rank(other.figures) < self.goal.rank(best.figures) else best
        return describe_figures(best.figures) if best and best.figures.npu_calls else None

    def search(self, model: Model) -> Figures | None:
        """The figures of a changed model after the whole compile stage, which stands for half the compilations."""
        if self.compiles_left < COMPILES_ON_A_FAILURE // 2:
            return None
        self.compiles_left -= COMPILES_ON_A_FAILURE // 2
        log.info("Searching again, to measure what a change would gain")
        fresh = ModelArtifact(History(source=self.work.history.source), write_model(model), self.work.original)
        return compile_model(fresh, self.context).history.stages[-1].figures

    def _attempt(self, judge: Judge, model: bytes, options: VelaOptions) -> Candidate | None:
        if self.compiles_left <= 0:
            return None
        self.compiles_left -= 1
        try:
            return judge.judge(model, options)
        except VelaError:
            return None

    def fits(self, figures: Figures | None) -> bool:
        """Whether `figures` meet the limits that this build does not."""
        return figures is not None and bool(self.exceeded) and not self.limits_passed_by(figures)

    def outcome(self, after: Figures) -> str:
        """Whether a change makes the model pass and, if it does not, how far off it stays."""
        if not self.exceeded:
            return ""
        limits = self.goal.limits.given()
        gaps = [
            f"{TITLES[name]} stays "
            + ("unknown" if value is None else f"{rounded(name, value - limits[name])} over its limit")
            for name in TITLES
            if name in self.limits_passed_by(after)
            for value in [getattr(after, name)]
        ]
        if gaps:
            return f"That is not enough: {listed(gaps)}."
        others = [proof.name for proof in self.report.proofs if proof.status == "failed" and proof.name != "budgets"]
        return f"The model then fits{f', though {listed(others)} failed too' if others else ''}."

    def gain(self, change: str, after: Figures | None, before_text: str = "", after_text: str = "") -> Ranked | None:
        """Advice such as "`change` saves 12 KiB of SRAM", if that is so and is worth the user's time."""
        if after is None:
            return None
        before = self.report.figures
        pairs = {name: (getattr(before, name), getattr(after, name)) for name in _COMPARED}
        saved = {name: 0 if None in pair else pair[0] - pair[1] for name, pair in pairs.items()}
        shares = {name: saved[name] / (pairs[name][0] or 1) for name in _COMPARED}
        fewer = before.cpu_operators - after.cpu_operators
        breaks_a_limit = self.limits_passed_by(after) - self.exceeded
        if breaks_a_limit or not (max(shares.values()) >= WORTHWHILE or fewer > 0 or self.fits(after)):
            return None
        effects = [savings(*(saved[n] if abs(shares[n]) >= 0.005 or n in self.exceeded else 0 for n in _COMPARED))]
        effects += [f"takes {counted(fewer, 'operator')} off the CPU"] if fewer > 0 else []
        effect = "; ".join(filter(None, effects)) or "is enough"
        advice = Advice(
            text=" ".join(filter(None, (before_text, f"{change} {effect}.", self.outcome(after), after_text))),
            measured=True,
            sram_bytes_saved=saved["sram_bytes"],
            cycles_saved=saved["cycles"],
            flash_bytes_saved=saved["flash_bytes"],
        )
        pressing = [shares["cycles" if n == "latency_ms" else n] for n in self.exceeded if n in (*shares, "latency_ms")]
        weight = (max(pressing or shares.values()) + max(shares.values())) / 2
        return Ranked(advice, weight + FITS * self.fits(after))
