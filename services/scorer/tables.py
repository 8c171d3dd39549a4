"""The scorer's tables. All except `leases` are derived from the graph and a model."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Double,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    Uuid,
    text,
)

from threadcred.stream.database import Id, metadata

leases = Table(
    "leases",
    metadata,
    Column("story_id", Id, primary_key=True),
    Column("token", Uuid, nullable=False),
    Column("expires_at", DateTime(timezone=True), nullable=False),
    Column("tries", Integer, nullable=False, server_default="1"),  # attempts since the last successful batch
    Column("aside", Boolean, nullable=False, server_default="false"),  # whether the story is quarantined
    Column("fault", Text),  # the last error
    Index("leases_failed", "expires_at", postgresql_where=text("tries >= 2")),
)

story_sums = Table(
    "story_sums",
    metadata,
    Column("story_id", Id, primary_key=True),
    Column("key", BigInteger, nullable=False),  # hash of the model's trunk, the story's text and its article
    Column("reading", LargeBinary, nullable=False),  # the StoryEncoding, in safetensors; empty while it has no root
    Column("sums", LargeBinary, nullable=False),  # float64, over exactly this story's node_vectors
    Column("model", Text, nullable=False),  # the model's trunk
    Column("article_id", Id),  # the article that also uses these nodes
    Column("shared", BigInteger, nullable=False),  # the comment count credited to that article
    Index("story_sums_article", "article_id", postgresql_where=text("article_id IS NOT NULL")),
)

node_vectors = Table(
    "node_vectors",
    metadata,
    Column("story_id", Id, primary_key=True),
    Column("post_id", Id, primary_key=True),
    Column("fingerprint", BigInteger, nullable=False),  # hash of all the inputs of the vector
    Column("vector", LargeBinary, nullable=False),  # float32
    Column("push", Double),  # a reply's contribution to the rumour score; null for the root
    Index("node_vectors_push", "story_id", "push", "post_id", postgresql_where=text("push IS NOT NULL")),
)

text_vectors = Table(
    "text_vectors",
    metadata,
    Column("key", BigInteger, primary_key=True, autoincrement=False),  # hash of the encoder and the text
    Column("post_id", Id, nullable=False),  # a post with that text; the vector is deleted with the post's text
    Column("vector", LargeBinary, nullable=False),  # float32
    Index("text_vectors_post", "post_id"),
)
