"""The five stages, one typed function each, and what they share."""
