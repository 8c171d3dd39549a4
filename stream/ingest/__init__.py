"""Consume Kafka records into the graph, and account for every offset."""
