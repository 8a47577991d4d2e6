"""TOSA, the operator set that Arm's PyTorch flow hands to Vela."""
