"""What the NPU is told to do: the driver payload, its register commands, and the operations that they describe."""
