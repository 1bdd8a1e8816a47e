"""Models of each framework behind one face, and the files that they come in."""
