"""Images and model files, in and out."""

WHOLE = "whole"
"""The name of the part, in a file that has only one."""
