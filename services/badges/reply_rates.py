"""Each story's reply rate, in replies per minute: an exponential moving average with a 10-minute time constant."""

from collections.abc import Mapping

from sqlalchemy import Column, Connection, DateTime, Double, Table, text

from threadcred.stream.database import Id, encode_json, metadata

TIME_CONSTANT_MINUTES = 10

paces = Table(
    "paces",
    metadata,
    Column("story_id", Id, primary_key=True),
    Column("pace", Double, nullable=False),  # the reply rate at the time `at`
    Column("at", DateTime(timezone=True), nullable=False),
)

# SQL for the current rate of a row of `paces`. The exponent is clamped because Postgres raises on underflow.
CURRENT_RATE = (
    f"paces.pace * exp(greatest(-30, extract(epoch FROM paces.at - now())::float8 / {60 * TIME_CONSTANT_MINUTES}))"
)
IS_RECENT = "at > now() - interval '1 hour'"

_UPSERT_RATES = text(f"""
    INSERT INTO paces SELECT key, growth / {TIME_CONSTANT_MINUTES}.0, now() FROM json_each_text(:counts), LATERAL (
        SELECT value::bigint - coalesce((SELECT comments FROM badges WHERE id = key), 0) AS growth OFFSET 0) delta
    WHERE growth > 0
    ON CONFLICT (story_id) DO UPDATE SET pace = {CURRENT_RATE} + excluded.pace, at = now()
""")


def build_rate_sql(story_id_column: str) -> str:
    """Return SQL for the current reply rate of the story whose id is in `story_id_column`."""
    return f"coalesce((SELECT {CURRENT_RATE} FROM paces WHERE paces.story_id = {story_id_column}), 0)"


def update_reply_rates(connection: Connection, comment_counts: Mapping[str, int]) -> None:
    """Update reply rates from `comment_counts`, by story id. Call it before storing the badges with these counts."""
    if comment_counts:
        connection.execute(_UPSERT_RATES, {"counts": encode_json(comment_counts)})


def delete_stale_rates(connection: Connection) -> None:
    connection.execute(text(f"DELETE FROM paces WHERE NOT {IS_RECENT}"))
