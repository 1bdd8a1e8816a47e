"""Twin fonts: each printed glyph holds one keyed bit."""
