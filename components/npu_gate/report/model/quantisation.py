"""The record of the quantise stage."""

from npu_gate.report.model.record import Record


class Quantisation(Record):
    """How a float model was made integer."""

    precision: str
