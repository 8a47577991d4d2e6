"""The record of booting the firmware."""

from npu_gate.report.model.record import Record


class Boot(Record):
    """What the firmware did on the emulator."""

    passed: bool
