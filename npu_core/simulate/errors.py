"""The ways in which a simulation ends without outputs."""

from npu_core.support.errors import InputError


class Fault(InputError):
    """The compiled model breaks a rule of the hardware or the runtime, so it would not run correctly on a board."""


class Unsupported(InputError):
    """The compiled model may be sound, but it needs something that the simulator does not have."""


class SamplesDiverge(Exception):
    """What the stream does next depends on the data, so the samples of a batch must run one at a time."""
