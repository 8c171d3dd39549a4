"""Shared web infrastructure: templates, styles, per-request transactions and rate limiting."""
