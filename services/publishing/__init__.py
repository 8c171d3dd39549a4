"""Build what readers install: the browser extension."""
