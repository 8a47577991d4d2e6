"""One form of the graph with its planner: turns estimates into models for Vela, and learns from the results."""

from collections import Counter
from dataclasses import replace

from npu_core.estimate import Candidate, Figures, Judge
from npu_core.graph import Model, Operator
from npu_core.schedule.slices import extents
from npu_core.schedule.tiling.costs import costs_of, cpu_operators
from npu_core.schedule.tiling.emit import apply_plan
from npu_core.schedule.tiling.execution_order import execution_order_of
from npu_core.schedule.tiling.parameters import DEFAULT_PARAMETERS, TilingParameters
from npu_core.schedule.tiling.plan import Halo, Segment
from npu_core.schedule.tiling.planner import Estimate, Planner
from npu_core.schedule.tiling.prepare import order_operands
from npu_core.support.integers import ceil_div

_AXIS_NAMES = ("rows", "columns", "channels")


class GraphVariant:
    """One form of the graph, with its planner and that planner's frontier."""

    def __init__(
        self,
        model: Model,
        profile: Candidate,
        judge: Judge,
        step_price_cycles: float,
        parameters: TilingParameters = DEFAULT_PARAMETERS,
    ) -> None:
        """`profile` is the build of `model` with ample memory."""
        model = order_operands(model)
        self.model, self.profile, self.judge, self.target = model, profile, judge, judge.target
        self.flow = execution_order_of(model.graph, cpu_operators(model.graph, profile.build))
        costs = costs_of(self.flow, profile.build, judge.target, parameters)
        self.planner = Planner(
            self.flow, costs, step_price_cycles, parameters.crowding_price_share * profile.build.cycles
        )
        self.estimates = self.planner.frontier()
        self.untiled_steps = sum(cost.steps for cost in costs.nodes)
        self._other_cycles = 0
        self.gap_bytes = 0
        """What Vela's allocator has been seen to waste, beyond what the model allows for."""

    def replan(self) -> None:
        self.estimates = self.planner.frontier()

    def predict(self, estimate: Estimate) -> Figures:
        """The figures that Vela is expected to give."""
        known, system = self.profile.figures, self.target.system
        flash = self.planner.parameters.flash_bytes_per_step * max(estimate.steps - self.untiled_steps, 0)
        cycles = round((estimate.cycles + self._other_cycles) * self.target.cycles_scale) + known.cpu_cycles
        figures = _grown(self.with_tensor_bytes(known, estimate.peak_bytes + self.gap_bytes), system.constants, flash)
        return replace(
            figures, flash_bytes=known.flash_bytes + flash, cycles=cycles, latency_ms=1000 * cycles / system.clock_hz
        )

    def with_tensor_bytes(self, figures: Figures, size: int) -> Figures:
        return replace(_grown(figures, self.target.system.arena, size - figures.tensor_bytes), tensor_bytes=size)

    def build(self, estimate: Estimate) -> Model:
        return apply_plan(self.model, self.flow, estimate.plan)

    def learn(self, estimate: Estimate, model: Model, result: Candidate) -> None:
        """Correct the planner, segment by segment, by what Vela made of `model`, the build of `estimate`."""
        owners, in_sram = self._owners(estimate, model), self.target.system.arena == "Sram"
        cycles, peaks = Counter[int | None](), Counter[int | None]()
        for step in result.build.steps:
            owner = None if step.operator_index is None else owners.get(model.graph.operators[step.operator_index])
            cycles[owner] += step.cycles
            peaks[owner] = max(peaks[owner], step.sram_bytes * in_sram)
        # Up to the arena size that it was given, Vela fills spare memory with buffers, so a peak there says nothing.
        allowed = max(result.build.options.arena_cache_bytes or 0, estimate.peak_bytes)
        for index, part in enumerate(estimate.parts):
            overshoots = peaks[index] > allowed * 1.01
            self.planner.correct(part, cycles[index], peaks[index] + part.gap_bytes if overshoots else None)
            # Once Vela has passed that size, it takes the new peak for its limit.
            allowed = max(allowed, peaks[index])
        self._other_cycles = cycles[None]

    def describe(self, estimate: Estimate, result: Candidate) -> Candidate:
        """`result` with the list of what was done to it."""
        segments = estimate.plan.segments
        if not segments:
            return self.judge.with_rewrite(
                self.profile, result, "operand_order", "The longer of two branches runs first"
            )
        text = "; ".join(self._describe(segment) for segment in segments[:3])
        text += f"; and {len(segments) - 3} more" if len(segments) > 3 else ""
        return self.judge.with_rewrite(
            self.profile, result, "tiling", f"Inner tensors are held a tile at a time: {text}"
        )

    def _describe(self, segment: Segment) -> str:
        first, last = (self.flow.nodes[position] for position in (segment.first, segment.last))
        layers = " to ".join(f"'{name}'" for name in dict.fromkeys((first.operator.layer, last.operator.layer)))
        sizes, tile = extents(last.output), segment.tilings[0].tile
        if len(segment.tilings) > 1:
            shape = f"{len(segment.tilings)} shrinking runs of {_AXIS_NAMES[segment.axis]}"
        else:
            cuts = zip(sizes, tile, _AXIS_NAMES, strict=True)
            shape = " × ".join(
                f"{ceil_div(size, length)} runs of {name}" for size, length, name in cuts if length < size
            )
        kept = any(tiling.halo != Halo.RECOMPUTE for tiling in segment.tilings)
        return f"{layers} in {shape}{', keeping halos' if kept else ''}"

    def _owners(self, estimate: Estimate, model: Model) -> dict[Operator, int]:
        """The part that each operator belongs to. A new operator belongs with the first known result that it feeds."""
        known = {
            self.flow.nodes[at].output: index
            for index, part in enumerate(estimate.parts)
            for at in part.segment.positions
        }
        owners: dict[Operator, int] = {}
        for operator in reversed(model.graph.operators):
            if operator.outputs and operator.output in known:
                owners[operator] = known[operator.output]
                for tensor in operator.activations:
                    known.setdefault(tensor, owners[operator])
        return owners


def _grown(figures: Figures, memory: str, size: int) -> Figures:
    sram, dram = (size * (memory == name) for name in ("Sram", "Dram"))
    return replace(figures, sram_bytes=figures.sram_bytes + sram, dram_bytes=figures.dram_bytes + dram)
