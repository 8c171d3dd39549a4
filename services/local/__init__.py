"""The local stack: Postgres, Kafka and the ThreadCred services as child processes, without Docker."""
