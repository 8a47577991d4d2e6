"""The verdict and its reasons, as data and in each form that people and tools read."""
