"""A trained model: its ensemble, its file format, and inference."""
