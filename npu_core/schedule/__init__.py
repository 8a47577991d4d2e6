"""Exact rewrites and tilings of a graph, and the search for the ones that Vela compiles best."""
