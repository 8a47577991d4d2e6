"""The layout planner against Vela's own allocations."""

from npu_core.graph import read_model, write_model
from npu_core.schedule.layout import plan_layouts


def compare_with_vela(model, judge):
    """How many of a model's tensors Vela allocates, and those among them whose layout was planned wrongly."""
    named = read_model(model)
    for index, tensor in enumerate(named.graph.tensors()):
        tensor.name = f"tensor_{index}"
    # An operator's temporaries are named after its output, and die before it.
    allocations = sorted(judge.judge(write_model(named)).build.allocations, key=lambda allocation: allocation.last_time)
    chosen = {allocation.name: allocation.layout for allocation in allocations}
    plan = {t: p for t, p in plan_layouts(named.graph, judge.target.npu.family).items() if t.name in chosen}
    return len(plan), [tensor for tensor, placement in plan.items() if placement.layout != chosen[tensor.name]]
