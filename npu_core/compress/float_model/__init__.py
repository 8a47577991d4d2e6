"""A differentiable float copy of a quantised graph."""
