"""What a copy survives."""
