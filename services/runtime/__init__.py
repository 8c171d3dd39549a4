"""What every service needs: logs, metrics, heartbeats, connections, the schema and child processes."""
