"""Turns builds, targets and figures into the report's records."""
