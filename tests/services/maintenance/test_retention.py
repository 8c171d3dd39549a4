from datetime import timedelta

import pytest
from sqlalchemy import text

from tests.checks import get_live_badges, query_scalar
from tests.samples import generate_linked_events, make_post, make_thread
from tests.services.scorer.test_worker import assert_live_equals_offline, drain_scorer
from tests.stream.ingest.test_dead_letters import store_payloads
from threadcred.services.maintenance.retention import RetentionPolicy, sweep_expired
from threadcred.services.scorer.worker import Scorer
from threadcred.stream.events import Article, Delete, DeleteAuthor
from threadcred.stream.graph import removal
from threadcred.stream.ingest.store import store_events

POLICY = RetentionPolicy(waiting_ttl=timedelta(8), story_ttl=timedelta(20))
EXPIRED_COUNT = "SELECT total FROM totals WHERE name = 'expired'"


def backdate_rows(engine, days):
    with engine.begin() as connection:
        for table, column in (("stories", "grew_at"), ("posts", "received_at"), ("dead_letters", "received_at")):
            connection.execute(text(f"UPDATE {table} SET {column} = {column} - :age"), {"age": timedelta(days)})


def get_ids(engine, table="posts"):
    return set(query_scalar(engine, f"SELECT array_agg(id) FROM {table}") or ())


@pytest.fixture
def score_and_sweep(engine, model, monkeypatch):
    monkeypatch.setattr(removal, "BATCH_SIZE", 7)
    monkeypatch.setattr("threadcred.services.maintenance.retention.STORY_PAGE_SIZE", 5)
    scorer = Scorer(engine, model)

    def score_and_sweep(policy=POLICY):
        for _ in range(3):  # a sweep deletes a story's row only after the scorer has cleared it
            drain_scorer(scorer)
            sweep_expired(engine, policy)

    return score_and_sweep


def test_by_default_only_replies_with_a_missing_root_expire(engine, score_and_sweep):
    store_events(
        engine,
        [*make_thread("r", 2), make_post("a", "lost"), make_post("b", "lost", root="gone"), Delete("never-seen")],
    )
    backdate_rows(engine, 400)
    store_events(engine, [make_post("new", "lost")])
    score_and_sweep(RetentionPolicy(timedelta(8)))
    assert (get_ids(engine), get_ids(engine, "stories")) == ({"r", "r-1", "r-2", "new", "never-seen"}, {"r"})
    assert query_scalar(engine, EXPIRED_COUNT) == 2


def test_an_expired_graph_retains_only_deletion_markers(engine, score_and_sweep):
    store_payloads(engine, *generate_linked_events(1), b"unreadable")
    score_and_sweep()
    deleted_ids, live_ids = get_ids(engine, "posts WHERE deleted"), get_ids(engine, "posts WHERE text IS NOT NULL")
    backdate_rows(engine, 21)
    score_and_sweep()
    assert (get_ids(engine, "posts WHERE deleted"), query_scalar(engine, EXPIRED_COUNT)) == (deleted_ids, len(live_ids))
    backdate_rows(engine, 31)
    score_and_sweep()
    tables = "posts stories story_sums node_vectors changes badges badge_names dead_letters".split()  # noqa: SIM905
    assert [table for table in tables if query_scalar(engine, f"SELECT count(*) FROM {table}")] == []
    assert query_scalar(engine, "SELECT count(*) FROM users WHERE deleted") == 1


def test_retained_stories_score_as_if_expired_posts_never_existed(engine, model, score_and_sweep):
    url = "https://e.org/a"
    expired_events = [
        make_post("old", author="ann", urls=[url]),
        *make_thread("old", 20)[1:],
        make_post("gone", "old"),
        Delete("gone"),
    ]
    retained_events = [
        Article(url, "The bridge is closed.", "Bridge"),
        *make_thread("r", 3),
        make_post("a", "r", offset_seconds=9, author="ann"),
    ]
    store_events(engine, expired_events + retained_events)
    score_and_sweep()
    backdate_rows(engine, 21)
    retained_events += [make_post("late", "r", offset_seconds=20), make_post("new", urls=[url]), DeleteAuthor("nobody")]
    store_events(engine, retained_events)
    score_and_sweep()
    assert_live_equals_offline(engine, model, retained_events)
    store_events(engine, [make_post("gone", "r")])
    assert query_scalar(engine, "SELECT text IS NULL FROM posts WHERE id = 'gone'")


def test_a_verdict_prevents_expiry_of_its_story_and_linked_threads(engine, score_and_sweep):
    url = "https://e.org/a"
    store_events(
        engine,
        [*make_thread("judged", 1), *make_thread("other", 1), Article(url, "Text"), make_post("share", urls=[url])],
    )
    score_and_sweep()
    query_scalar(engine, "UPDATE badges SET ruling = 'checked_false' WHERE id IN ('judged', :url) RETURNING 1", url=url)
    backdate_rows(engine, 21)
    score_and_sweep()
    assert get_ids(engine) == {"judged", "judged-1", url, "share"}
    assert {badge["id"] for badge in get_live_badges(engine)} == {"judged", url, "share"}
