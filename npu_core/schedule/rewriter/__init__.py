"""The engine that applies rewrite rules, and the helpers that rules share."""
