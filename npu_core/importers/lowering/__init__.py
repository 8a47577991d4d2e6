"""Neural network operations in PyTorch's conventions, written as the operators that an Ethos-U runs.

Each function takes constants, which are arrays, and computed values, which are views. Both readers call them.
"""
