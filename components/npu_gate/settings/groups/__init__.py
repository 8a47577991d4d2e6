"""The settings, a group to a file."""
