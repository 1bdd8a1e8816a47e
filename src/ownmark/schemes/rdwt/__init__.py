"""A message in the magnitudes of local wavelet moments, read by a locally most powerful test."""
