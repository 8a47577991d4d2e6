"""ExecuTorch's program files (.pte): reading them, writing them from Vela's output, and viewing them as a graph."""
