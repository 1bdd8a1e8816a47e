"""Satellite scenes and other rasters, a window at a time."""
