"""Advice on settings and targets."""

from collections.abc import Iterator
from dataclasses import replace

from npu_core.graph import read_model
from npu_core.graph.edges import drop_float_edges
from npu_core.support.errors import InputError
from npu_core.target import NPUS, resolve_target
from npu_core.vela import VelaOptions
from npu_gate.advice.context import FITS, AdviceContext, Ranked, remark
from npu_gate.report.model import Advice, Figures
from npu_gate.report.wording import TITLES, counted, listed, rounded
from npu_gate.units import format_bytes

_TIME = {"cycles", "latency_ms"}
_CLUSTERS = 16
_SIZE = VelaOptions("Size")


def float_edges(case: AdviceContext) -> Iterator[Ranked]:
    if case.work.model is None or not any(layer.kind in ("QUANTIZE", "DEQUANTIZE") for layer in case.on_cpu):
        return
    model = case.model.copy()
    before = sum(tensor.nbytes for tensor in model.graph.inputs + model.graph.outputs)
    changed = drop_float_edges(model.graph)
    if not changed:
        return
    caveat = "Firmware then passes quantised values."
    change, after = "`--io integer`", case.compile(model)
    if _size_untried(case) and not case.fits(after) and case.fits(small := case.compile(model, options=_SIZE)):
        change, after = "`--io integer --strategy Size`", small
    elif not case.fits(after) and (searched := _searched_with_integer_edges(case)):
        after = searched
    if found := case.gain(change, after, after_text=caveat):
        yield found
    elif after is None:
        shrunk = before - sum(tensor.nbytes for tensor in model.graph.inputs + model.graph.outputs)
        yield remark(
            f"`--io integer` drops {counted(changed, 'float conversion')} from the CPU, and makes the inputs and "
            f"outputs {format_bytes(shrunk)} smaller. {caveat}",
            shrunk / max(case.report.memory.arena_bytes, 1),
        )


def _searched_with_integer_edges(case: AdviceContext) -> Figures | None:
    """The figures of a new search without the float edges, at whose size the last one stopped tiling."""
    work = case.work
    is_as_given = work.original is not None and not work.came_as_float and case.report.compression is None
    if case.context.settings.search != "full" or "sram_bytes" not in case.exceeded or not is_as_given:
        return None
    model = read_model(work.original or b"")
    drop_float_edges(model.graph)
    return case.search(model)


def _size_untried(case: AdviceContext) -> bool:
    settings = case.context.settings
    return settings.search == "off" and settings.strategy is None and "sram_bytes" in case.exceeded


def wider_search(case: AdviceContext) -> Iterator[Ranked]:
    if _size_untried(case):
        after = case.compile(options=_SIZE)
        hint = "The default search tries that and more."
        if found := case.gain("`--strategy Size`", after, after_text=hint):
            yield found


def _fits_with(case: AdviceContext, what: str, after: Figures, weight: float) -> Ranked:
    figures = [f"{TITLES[name]} {rounded(name, getattr(after, name))}" for name in TITLES if name in case.exceeded]
    return Ranked(Advice(text=f"It fits {what}: {listed(figures)}.", measured=True), weight)


def other_memory_mode(case: AdviceContext) -> Iterator[Ranked]:
    target = case.context.target
    system = target.system
    if "sram_bytes" in case.exceeded and system.constants == "Sram":
        mode, areas, effect = "Shared_Sram", (1, 0, 0), "reads the weights from where they are stored"
    elif case.exceeded & _TIME and (system.arena, system.constants) == ("Dram", "Dram"):
        mode, areas, effect = "Shared_Sram", (1, 0, 0), "keeps the arena in SRAM"
    elif case.exceeded & _TIME and system.constants != "Sram":
        mode, areas, effect = "Sram_Only", (0, 0, 0), "keeps the weights in SRAM"
    elif (
        "sram_bytes" in case.exceeded
        and system.arena == "Sram"
        and "Dram" in system.ports
        and target.npu.family != "u55"
    ):
        mode, areas, effect = "Dedicated_Sram", (1, 1, 0), "keeps the arena in DRAM"
    else:
        return
    if system.ports[0] != "Sram" or system.ports[1] == "Sram":
        return
    changed = replace(target, system=replace(system, memory_mode=mode, areas=areas, cache_bytes=None))
    cache = VelaOptions(arena_cache_bytes=case.goal.limits.sram_bytes) if mode == "Dedicated_Sram" else None
    after = case.compile(target=changed, options=cache)
    if after and case.fits(after):
        yield _fits_with(case, f"with `--memory-mode {mode}`, which {effect}", after, FITS)


def larger_npu(case: AdviceContext) -> Iterator[Ranked]:
    """The smallest NPU that fits. More multipliers help only with time, but a U85 also has more operators."""
    target = case.context.target
    npu, trials = target.npu, []
    if case.exceeded & _TIME and case.exceeded <= _TIME:
        larger = [other for other in NPUS.values() if other.family == npu.family and other.macs > npu.macs]
        trials = [(replace(target, npu=other), "the same clock and memories") for other in larger]
    if npu.family != "u85" and case.on_cpu and case.exceeded & {"cpu_operators", *_TIME} and not target.vela_executable:
        name = f"ethos-u85-{max(npu.macs, 128)}"
        trials.append((resolve_target(name), "Vela's reference system"))
    for trial, system in trials:
        after = case.compile(target=trial)
        if after and case.fits(after):
            yield _fits_with(case, f"on {trial.npu.name}, with {system}", after, FITS - 0.5)
            return


def smaller_weights(case: AdviceContext) -> Iterator[Ranked]:
    report = case.report
    weighted = [layer for layer in report.layers if layer.weight_bytes]
    waiting = sum((layer.cycles or 0) - (layer.compute_cycles or 0) for layer in weighted)
    holds_weights = {"flash_bytes", f"{report.target.constants.lower()}_bytes"}
    matters = case.exceeded & holds_weights or (case.exceeded & _TIME and 5 * waiting > (report.figures.cycles or 0))
    if not matters or not weighted or report.compression or case.compiles_left <= 0:
        return
    from npu_core.compress.fixed import prune_and_cluster

    try:
        clustered = prune_and_cluster(case.work.uncompiled, None, sparsity=None, clusters=_CLUSTERS, layers=None).model
    except InputError:
        return
    caveat = (
        "It costs accuracy: `--max-accuracy-drop`, `--calibration` and `--evaluation` find the mildest compression."
    )
    if found := case.gain(f"`--clusters {_CLUSTERS}`", case.compile(clustered), after_text=caveat):
        yield Ranked(found.advice, found.weight - 0.25 * (found.weight > 1))


def costly_repairs(case: AdviceContext) -> Iterator[Ranked]:
    """What mending the quantisation cost, where time is short."""
    record = case.report.quantisation
    if record and record.extra_cycles > 0 and case.exceeded & _TIME:
        yield remark(
            f"Repairing what int8 lost added an estimated {record.extra_cycles:,} cycles on Ethos-U55-128. "
            "`--skip-repairs gates,16-bit` wins them back, at the price of that accuracy.",
            min(record.extra_cycles / (case.report.figures.cycles or 1), 1),
        )
