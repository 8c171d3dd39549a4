"""Which stored stories the desk may train on, given the sources in `--train-on`."""

from collections.abc import Collection

from sqlalchemy import Connection

from threadcred.stream.datasets import sources
from threadcred.stream.graph import story_queries


def find_restricted_stories(connection: Connection, story_ids: Collection[str], train_on: Collection[str]) -> set[str]:
    """The stories with a comment from a source outside `train_on`, such as an article that posts on X link.

    Their stored sums and probabilities derive from that comment. The caller checks each root's own source.
    """
    return {
        story_id
        for story_id, post_ids in story_queries.sample_post_ids_by_source(connection, story_ids).items()
        if not all(sources.is_allowed(post_id, False, train_on) for post_id in post_ids)
    }
