"""Authentication and authorization for the dashboard, the desk and the metrics."""
