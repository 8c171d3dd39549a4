"""The operators' dashboard and the Prometheus endpoint, both served by the API."""
