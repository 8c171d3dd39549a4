"""Readers that convert records, files and data sets to events."""
