"""A synthetic post stream, and a page that displays its badges as they change."""
