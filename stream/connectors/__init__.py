"""Connectors that send live feeds to Kafka."""
