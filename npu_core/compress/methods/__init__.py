"""The compression methods, one to a file."""
