"""Lossy compression of a quantised model, within an allowed drop in accuracy."""
