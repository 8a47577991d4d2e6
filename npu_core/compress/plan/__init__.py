"""Prices each possible change and shares the allowed distortion among them."""
