"""The causal user-comment graph: in Postgres for the stream, in memory for files."""
