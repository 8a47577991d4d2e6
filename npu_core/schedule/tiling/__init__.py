"""Computes a run of operators piece by piece, so that its inner tensors never exist whole."""
