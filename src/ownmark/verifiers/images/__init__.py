"""Verifying a picture: what it is tested against, the search, and what follows."""
