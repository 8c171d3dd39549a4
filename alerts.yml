# Prometheus rules. docs/operations.md says what each one means, and what to do.
groups:
  - name: threadcred
    rules:
      - alert: ThreadCredDown
        expr: up{job="threadcred"} == 0 or time() - threadcred_measured_timestamp_seconds > 60
        for: 1m
        labels: { severity: page }
        annotations: { summary: The API or Postgres is not answering. }
      - alert: ThreadCredKafkaDown
        expr: threadcred_kafka_up == 0
        for: 1m
        labels: { severity: page }
        annotations: { summary: Kafka is not answering. }
      - alert: ThreadCredNoWorker
        expr: threadcred_workers == 0
        for: 1m
        labels: { severity: page }
        annotations: { summary: "No {{ $labels.role }} worker is making progress." }
      - alert: ThreadCredIngestStalled
        expr: threadcred_stalled_seconds > 60
        for: 1m
        labels: { severity: page }
        annotations: { summary: A partition has records to store and is not moving. }
      - alert: ThreadCredRecordsLost
        expr: threadcred_lost > 0 and threadcred_lost_age_seconds < 86400
        labels: { severity: page }
        annotations: { summary: Kafka removed records before they were stored. }
      - alert: ThreadCredScoringStalled
        expr: threadcred_pending_seconds > 60
        for: 5m
        labels: { severity: page }
        annotations: { summary: Stories wait over a minute for their score. }
      - alert: ThreadCredLag
        expr: sum by (instance) (threadcred_lag) > 10000
        for: 5m
        labels: { severity: ticket }
        annotations: { summary: Ingest is behind Kafka. }
      - alert: ThreadCredDeadLetters
        expr: threadcred_dead_letters > min_over_time(threadcred_dead_letters[15m])
        labels: { severity: ticket }
        annotations: { summary: New records could not be read. }
      - alert: ThreadCredSetAside
        expr: threadcred_set_aside > 0
        labels: { severity: ticket }
        annotations: { summary: The model fails on a story. }
