"""Alembic's entry point. `threadcred migrate` hands it a connection, and commits afterwards."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
