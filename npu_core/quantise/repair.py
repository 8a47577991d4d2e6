"""Mends a model that plain quantising damages. The repairs are tried from the cheapest, until the damage is tolerable.

Equalisation and fine-tuning cost no cycles. Separate gates and 16-bit operators do, so they go only where the
sensitivity of the tensors shows that they help. A repair is kept only if the validation samples show a gain.
"""

import logging
from collections.abc import Set
from dataclasses import replace

from npu_core.graph import Operator, Tensor, layer_name
from npu_core.quantise import kernels
from npu_core.quantise.candidates import Candidate, CandidateMaker
from npu_core.quantise.diagnosis import remedy_for
from npu_core.quantise.equalise import equalise
from npu_core.quantise.fine_tune import FineTuner, can_fine_tune
from npu_core.quantise.gates import find_gates, separate_gates
from npu_core.quantise.lower import Wide
from npu_core.quantise.mixed_precision import estimate_cycles, pareto_frontier
from npu_core.quantise.outcome import Outcome, Repair, RepairName, SensitiveTensor
from npu_core.quantise.sensitivity import Site, find_sites, measure_sensitivity
from npu_core.support.threads import serial_algebra

logger = logging.getLogger(__name__)

#: The noise ratios that a gate's tensors must cause for it to be separated, and that an edge must to be widened.
_GATE_NOISE, _EDGE_NOISE = 0.01, 0.015
#: A repair that costs cycles must leave no more than this share of the damage.
_WORTH_CYCLES = 0.8
_COSTLY = ("gates", "16-bit")
_ONLY_NOISE = 1.0
#: If even the widest choice is not tolerable, a cheaper one may do this much more damage.
_NEAR_WIDEST = 1.3
#: A model that uses this share of the gate's allowance may fail on other samples, so it gets a remedy.
_DOUBTFUL_LOSS = 0.5
_NAMED_TENSORS, _NAMED_NOISE = 8, 0.003


def repair(maker: CandidateMaker, plain: Candidate, outcome: Outcome) -> tuple[Candidate, Outcome]:
    """The mended model, and `outcome` with what was done."""
    search = _Search(maker, plain)
    with serial_algebra():
        search.without_cycles()
        for step in (search.separate_gates, search.widen):
            if search.best.damage.excess > 1 and maker.options.precision == "int8":
                step()
    best = search.best
    has_paid = any(done.name in _COSTLY for done in search.repairs)
    extra_cycles = estimate_cycles(best.lowered).total - estimate_cycles(plain.lowered).total if has_paid else 0
    widened = [op for op in best.source.model.graph.operators if op in best.wide and op not in plain.wide]
    loudest = sorted(search.sensitivity.items(), key=lambda entry: -entry[1])[:_NAMED_TENSORS]
    return best, replace(
        outcome,
        repairs=tuple(search.repairs),
        sensitive_tensors=tuple(
            SensitiveTensor(layer_name(site.tensor.name), noise, 16 if site.is_wide(best.wide) else 8)
            for site, noise in loudest
            if noise > _NAMED_NOISE
        ),
        wide_layers=tuple(dict.fromkeys(op.layer for op in widened)) if has_paid else (),
        extra_cycles=extra_cycles,
        remedy=remedy_for(maker, best) if best.damage.fidelity_loss > _DOUBTFUL_LOSS else None,
    )


class _Search:
    def __init__(self, maker: CandidateMaker, plain: Candidate) -> None:
        self.maker, self.plain, self.best = maker, plain, plain
        self.repairs: list[Repair] = []
        self.sensitivity: dict[Site, float] = {}

    def may(self, name: RepairName) -> bool:
        return name not in self.maker.options.skipped

    def offer(self, candidate: Candidate, name: RepairName, description: str) -> None:
        ours, theirs = candidate.damage, self.best.damage
        if name in _COSTLY:
            is_kept = ours.rank < _WORTH_CYCLES * theirs.rank
        else:  # where the outputs are only noise no gain shows, but the later repairs build on this one
            is_kept = ours.rank < theirs.rank or min(ours.noise_ratio, theirs.noise_ratio) > _ONLY_NOISE
        logger.info("Quantising: %s the repair %s", "kept" if is_kept else "dropped", name)
        if is_kept:
            self.best = candidate
            self.repairs.append(Repair(name, description, candidate.damage.noise_ratio))

    def tuned(self, candidate: Candidate) -> Candidate:
        source, maker = candidate.source, self.maker
        tuner = FineTuner(source.model, maker.samples, maker.is_clustered)
        return maker.make(source, candidate.wide, tuner)

    def without_cycles(self) -> None:
        if self.may("equalise"):
            model, layers = equalise(self.plain.source.model, self.maker.samples, self.maker.is_clustered)
            if layers:
                description = f"Equalised the channels of {layers} layers."
                self.offer(self.maker.calibrate(model), "equalise", description)
        if self.may("fine-tune") and can_fine_tune(self.best.source.model.graph) and not self.best.damage.is_slight:
            description = f"Fine-tuned each layer against the float model, on {len(self.maker.samples)} samples."
            self.offer(self.tuned(self.best), "fine-tune", description)

    def sites(self, candidate: Candidate) -> list[Site]:
        graph = candidate.source.model.graph
        return find_sites(graph, kernels.integer_operators(graph, self.maker.options.float_inputs))

    def separate_gates(self) -> None:
        source = self.plain.source
        gates = list(find_gates(source.model.graph))
        if not (gates and self.may("gates") and self.may("equalise")):
            return
        touched = {tensor for gate in gates for tensor in (gate.layer.output, gate.output)}
        sites = [site for site in self.sites(self.plain) if site.tensor in touched]
        measured = measure_sensitivity(source.model, source.ranges, sites, self.maker.validator)
        noise = {site.tensor: amount for site, amount in measured.items()}
        chosen = [gate for gate in gates if noise.get(gate.layer.output, 0) + noise.get(gate.output, 0) > _GATE_NOISE]
        if chosen:
            self.sensitivity = measured
            model, _ = equalise(separate_gates(source.model, chosen), self.maker.samples, self.maker.is_clustered)
            candidate = self.maker.calibrate(model)
            description = f"Equalised the channels across {len(chosen)} hard swish or SiLU activations."
            self.offer(self.tuned(candidate) if self.best.tuner else candidate, "gates", description)

    def widen(self) -> None:
        if not self.may("16-bit"):
            return
        narrow, sites = self.best, self.sites(self.best)
        source, graph = narrow.source, narrow.source.model.graph
        self.sensitivity = noise = measure_sensitivity(source.model, source.ranges, sites, self.maker.validator)
        edges: set[Tensor] = set()
        for site in sites if self.may("16-bit-edges") else ():
            edges.update(site.edges if noise[site] > _EDGE_NOISE else ())
        integer = {member for site in sites for member in site.members}
        able = [op for op in graph.operators if op in integer and op.kind not in kernels.WIDE_ONLY_ON_THE_NPU]
        able = list(filter(kernels.can_be_wide, able))
        before, after = estimate_cycles(narrow.lowered), estimate_cycles(self.maker.lower(source, set(able)))
        extra = {
            op: max(after.layers[op] - before.layers[op], 1) for op in able if op not in after.on_cpu - before.on_cpu
        }
        if frontier := pareto_frontier(graph, noise, extra, edges):
            chosen = self.cheapest(narrow, frontier)
            operators = sum(isinstance(member, Operator) for member in chosen.wide)
            self.offer(chosen, "16-bit", f"Gave 16 bits to {operators} of {len(graph.operators)} operators.")

    def cheapest(self, narrow: Candidate, frontier: list[Wide]) -> Candidate:
        """Bisects the frontier for its first choice that is tolerable, or else nearly as good as its last."""

        def made(wide: Set[Operator | Tensor]) -> Candidate:
            logger.info("Quantising: trying 16 bits for %d operators", len(wide))
            return self.maker.make(narrow.source, wide, narrow.tuner)

        low, high, found = -1, len(frontier) - 1, made(frontier[-1])
        aim = 1.0 if found.damage.excess <= 1 else _NEAR_WIDEST * found.damage.excess
        if found.damage.fidelity_loss < 1:  # no saving is worth failing the gate
            aim = min(aim, found.damage.excess / max(found.damage.fidelity_loss, 1e-9))
        while high - low > 1:
            middle = (low + high) // 2
            candidate = made(frontier[middle])
            if candidate.damage.excess <= aim:
                high, found = middle, candidate
            else:
                low = middle
        return found
