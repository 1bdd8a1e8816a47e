"""Trigger sets: keyed patterns that each copy of a classifier gives its own keyed labels."""
