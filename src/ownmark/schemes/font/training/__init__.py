"""Training of the three small networks that ship. `make weights` runs it."""
