"""Ingest's background tasks (erasure, retention and Bluesky lookups), and backups."""
