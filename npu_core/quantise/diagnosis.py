"""Names the layer that still loses the most in a quantised model, and what its user can do about it."""

from npu_core.graph import Operator, layer_name
from npu_core.graph.operators import operands_of
from npu_core.quantise import kernels
from npu_core.quantise.candidates import Candidate, CandidateMaker
from npu_core.quantise.sensitivity import Site, find_sites, measure_sensitivity, measure_weight_sensitivity
from npu_core.quantise.split_outputs import can_split

_RETRAIN = "Retrain the model with quantisation-aware training"


def remedy_for(maker: CandidateMaker, candidate: Candidate) -> str:
    source, options = candidate.source, maker.options
    model = source.model
    sites = find_sites(model.graph, kernels.integer_operators(model.graph, options.float_inputs))
    by_site = measure_sensitivity(model, source.ranges, sites, maker.validator, candidate.wide)
    by_layer = measure_weight_sensitivity(model, candidate.lowered.layers, maker.validator)
    loudest: list[tuple[Site | Operator, float]] = [*by_site.items(), *by_layer.items()]
    if not loudest:
        return f"{_RETRAIN}."
    worst = max(loudest, key=lambda entry: entry[1])[0]
    if isinstance(worst, Operator):
        weights = operands_of(worst).weights.name
        cause = f"rounding the weights {weights} of the layer {worst.layer} to 8 bits, which is all that an Ethos-U has"
        advice = f"{_RETRAIN}, or with weight decay, so that a few large weights do not set that layer's scale."
    else:
        cause, advice = _about_site(worst, maker, candidate)
    if options.skipped:
        advice = f"Allow the repairs that --skip-repairs turns off ({', '.join(sorted(options.skipped))})."
    return f"The largest loss comes from {cause}. {advice}"


def _about_site(site: Site, maker: CandidateMaker, candidate: Candidate) -> tuple[str, str]:
    graph, name = candidate.source.model.graph, layer_name(site.tensor.name)
    rounding = f"one {16 if site.is_wide(candidate.wide) else 8}-bit scale for"
    if site.tensor in graph.inputs:
        return f"{rounding} the input {name}, whose values differ too much in size", (
            "Normalise each feature before it reaches the model, or pass --float-inputs to keep the model's own "
            "normalisation in float on the CPU."
        )
    if outputs := [tensor for tensor in site.edges if tensor in graph.outputs]:
        advice = "Give quantities of different sizes their own outputs, or scale them alike."
        if can_split(graph, outputs[0]) and not maker.options.split_outputs:
            advice = "Pass --split-outputs to give each quantity an output with its own scale."
        return f"{rounding} the output {outputs[0].name}, whose values differ too much in size", advice
    if narrow := [op for op in site.members if isinstance(op, Operator) and not kernels.can_be_wide(op)]:
        cause = f"rounding {name} for the {narrow[0].kind} of {narrow[0].layer}, which has only an 8-bit kernel"
        return cause, f"{_RETRAIN}, or normalise that operator's inputs."
    return f"{rounding} the values of the layer {name}", f"{_RETRAIN}, or bound that layer's values, as ReLU6 does."
