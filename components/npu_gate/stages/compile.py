"""Stage three: the best build of a quantised model for one target."""

import logging
from dataclasses import asdict, replace

from npu_core.estimate import Candidate, Figures
from npu_core.graph import read_model
from npu_core.graph.compare import interface_difference
from npu_core.support.errors import ToolError
from npu_gate.checks.repair import Start, first_sound, sound_start
from npu_gate.checks.verifier import Verifier
from npu_gate.describe.schedule import describe_schedule
from npu_gate.describe.system import describe_figures
from npu_gate.report import model as report
from npu_gate.report.wording import counted
from npu_gate.workspace.artifact import History, ModelArtifact
from npu_gate.workspace.cache import cache_key, cached_artifact
from npu_gate.workspace.context import Context

log = logging.getLogger(__name__)


def compile_model(work: ModelArtifact, context: Context) -> ModelArtifact:
    """Gives the build that best meets the budgets, or the nearest if none does. Only the gate says no."""
    if work.is_tosa:
        return _compile_tosa(work, context)
    built = prebuild(work, context).prebuilt
    assert built is not None
    facts = {
        name: getattr(built.history, name)
        for name in ("schedule", "verification", "target", "options", "weights_in_sram")
    }
    return work.after(built.history.stages[-1], built.uncompiled, built.compiled, built.history.notes, **facts)


def _compile_tosa(work: ModelArtifact, context: Context) -> ModelArtifact:
    """The best of Vela's own builds of a TOSA graph. Our rewrites work only on TFLite's operators."""
    judge, tosa = context.judge, work.given or b""
    log.info("Compiling for %s", judge.target.name)
    chosen = judge.judge(tosa) if context.settings.search == "off" else judge.stock(tosa, context.goal)[0]
    build, figures = chosen.build, describe_figures(chosen.figures)
    stage = report.Stage(name="compile", description=f"Vela, on the TOSA graph ({build.options})", figures=figures)
    built = replace(work, compiled=build.compiled)
    return built.with_history(stages=(*work.history.stages, stage), target=context.named_target, options=build.options)


def prebuild(work: ModelArtifact, context: Context) -> ModelArtifact:
    """`work`, still uncompiled, but carrying the build that `compile_model` will give for these settings."""
    inputs = (work.uncompiled, work.came_as_float)
    key = cache_key(context, "compile", *inputs)
    if work.prebuilt and key and work.history.prebuilt_key == key:
        return work
    bare = ModelArtifact(History(source=work.history.source), work.model, work.original)
    built = cached_artifact(context, inputs, lambda: _without_original(_best_placement(bare, context)), "compile")
    return replace(work, prebuilt=built).with_history(prebuilt_key=key)


def _best_placement(work: ModelArtifact, context: Context) -> ModelArtifact:
    """Builds with the weights where the memory mode puts them and, if that may be better, in spare SRAM."""
    goal, tried = context.goal, [_compile(work, context)]
    # The copy takes at least the file's size in SRAM, so it helps only where time is short or is to be least.
    figures, room = tried[0][1], goal.limits.sram_bytes
    may_gain = (goal.minimise == "cycles" or not goal.fits(figures)) and (room is None or figures.flash_bytes < room)
    if may_gain and not context.is_placement_settled:
        log.info("Trying the weights in SRAM")
        built, copied = _compile(work, context.changed(context.settings, weights_in_sram=True))
        tried += [(built, copied)] if goal.fits(copied) else []
    return min(tried, key=lambda entry: goal.rank(entry[1]))[0]


def _without_original(built: ModelArtifact) -> ModelArtifact:
    return replace(built, original=built.model, unscheduled=None)


def _search(start: Start, verifier: Verifier, context: Context) -> tuple[Candidate, report.Schedule | None]:
    model, judge, goal, settings = start.model, start.judge, context.goal, context.settings
    if settings.search == "off":
        return judge.judge(model), None
    stock = judge.stock(model, goal)
    if settings.search == "vela":
        chosen = first_sound(stock, verifier)
        return chosen, describe_schedule(stock[stock.index(chosen) :])
    from npu_core.schedule.search import search

    found = search(model, judge, goal, accept=lambda c: verifier.objection(c, stock[0]), skip=settings.skip_rewrites)
    return found.chosen, describe_schedule(stock, found)


def _compile(work: ModelArtifact, context: Context) -> tuple[ModelArtifact, Figures]:
    model, judge = work.uncompiled, context.judge
    log.info("Compiling for %s", judge.target.name)
    verifier = Verifier.of(work, context)
    start = sound_start(verifier, judge)
    chosen, schedule = _search(start, verifier, context)
    chosen = start.credited(chosen)
    if schedule:
        workarounds = (report.Rewrite(**asdict(rewrite)) for rewrite in start.rewrites)
        schedule = schedule.model_copy(update={"rewrites": (*workarounds, *schedule.rewrites)})
    build = chosen.build
    if difference := interface_difference(read_model(model).graph, read_model(build.compiled).graph):
        raise ToolError(f"Vela changed the model's interface: {difference}.")
    done = (
        f"{counted(len(chosen.rewrites), 'exact rewrite')}, then Vela"
        if chosen.rewrites
        else "Vela, on the graph as it is"
    )
    stage = report.Stage(
        name="compile", description=f"{done} ({build.options})", figures=describe_figures(chosen.figures)
    )
    built = work.after(
        stage,
        build.model,
        build.compiled,
        schedule=schedule,
        verification=verifier.confirm(chosen),
        target=context.named_target,
        weights_in_sram=judge.target.system != context.named_target.system,
        options=build.options,
    )
    return built, chosen.figures
