"""Class folders, built-in samples, and the attacks that a thief would try."""
