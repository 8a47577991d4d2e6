"""Plumbing that every package uses: errors, limits, units, the cache, child processes and threads."""
