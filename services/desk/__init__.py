"""The review desk. Its pages and routes run in the API. `worker` and its imports run in `threadcred desk`."""
