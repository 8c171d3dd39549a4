"""One reader for each platform's own payloads."""
