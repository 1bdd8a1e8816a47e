"""Verifying a model: what it is tested against, what it is asked, and what follows."""
