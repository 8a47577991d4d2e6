"""Distillation and fine-tuning of the float copy of a model."""
