"""Images and model files, in and out."""
