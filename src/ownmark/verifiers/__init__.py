"""Suspects, and the findings that testing them gives."""
