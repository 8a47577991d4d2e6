"""The proofs that a pass consists of, one to a file."""
