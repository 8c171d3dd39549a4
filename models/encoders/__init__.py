"""Frozen text encoders, with their preprocessing, batching and quantization."""
