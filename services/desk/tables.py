"""The desk's tables: the review queue, assignments and readers' disputes."""

from sqlalchemy import ARRAY, BigInteger, Column, DateTime, Double, Table, Text

from threadcred.services.factchecks.tables import build_story_id_column, build_timestamp_column
from threadcred.stream.database import Id, metadata

queue = Table(
    "queue",
    metadata,
    build_story_id_column(),
    Column("members", ARRAY(Id), nullable=False),
    Column("replies", BigInteger, nullable=False),
    *(Column(name, Double, nullable=False) for name in ("reach", "speed", "selector", "entropy", "random")),
)
assignments = Table(
    "holds",
    metadata,
    Column("reviewer", Text, primary_key=True),
    Column("story_id", Id, nullable=False),
    Column("expires_at", DateTime(timezone=True), nullable=False),
)
disputes = Table(
    "disputes",
    metadata,
    build_story_id_column(),
    Column("count", BigInteger, nullable=False),
    Column("notes", ARRAY(Text), nullable=False),  # the most recent `disputes.MAX_NOTES`
    build_timestamp_column("first_at"),
)
