"""Prometheus metrics of ingest and the connectors. Those of other processes are in `services/runtime/metrics.py`."""

from prometheus_client import Counter, Histogram

DELAY_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 3600)

STORED_EVENTS = Counter("threadcred_events", "Events stored, repeats included")
REJECTED_RECORDS = Counter("threadcred_refused", "Unreadable records sent to the dead letters, repeats included")
INGEST_DELAY = Histogram(
    "threadcred_ingest_delay_seconds", "From a record's time in Kafka to its commit", buckets=DELAY_BUCKETS
)
PRODUCED_RECORDS = Counter("threadcred_produced_records", "Records that Kafka has acknowledged")
