"""Font programs, read as outlines and written from them."""
