"""PDFs, in and out: their glyphs, their fonts and their pages as pictures."""
