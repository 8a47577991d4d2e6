"""What the quantiser had to repair, and at what price."""

from npu_gate.report.html.markup import Content, Markup, folded, name, section, sentence, table, tag, with_names
from npu_gate.report.model import Report
from npu_gate.report.wording import counted


def quantisation_section(report: Report) -> Markup | None:
    """Shown only for a model that plain int8 damaged."""
    record = report.quantisation
    if record is None or not (record.repairs or record.remedy):
        return None
    steps: list[list[Content]] = [["Plain int8", _share(record.plain_noise_ratio)]]
    steps += [[with_names(repair.description), _share(repair.noise_ratio)] for repair in record.repairs]
    tensors = [
        [name(tensor.layer), _share(tensor.noise_ratio), str(tensor.bits)] for tensor in record.sensitive_tensors
    ]
    lead = (
        "Noise is the squared error of the outputs' worst part, as a share of that part's variance, on "
        f"{counted(record.validation_samples, 'held-back sample')}."
    )
    if record.extra_cycles:
        lead += f" The repairs add an estimated {record.extra_cycles:,} cycles to plain int8, on Ethos-U55-128."
    wide = tag("ul", (tag("li", name(layer)) for layer in record.wide_layers))
    return section(
        "Quantising",
        tag("p", lead),
        tag(
            "div.split",
            table(["Step", "Noise"], steps, "<>"),
            table(["Sensitive layer", "Noise in 8 bits", "Bits"], tensors, "<>>") if tensors else None,
        ),
        tag("p", sentence(record.remedy)) if record.remedy else None,
        folded(f"{counted(len(record.wide_layers), 'layer')} in 16 bits", wide) if record.wide_layers else None,
    )


def _share(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.1%}"
