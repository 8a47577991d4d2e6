"""The Ethos-U weight codec."""
