"""A ring of sinusoids that gives an image's geometry back, and keyed chips that name its copy."""
