"""Deleted and hidden text is removed from badges, whether or not a scorer can run."""

import json
import random
from datetime import timedelta

import pytest

from tests.checks import get_view_badges, query_scalar, wait_until
from tests.samples import START, duplicate_and_shuffle, make_post, make_thread, split_into_batches
from tests.services.scorer.test_worker import assert_live_equals_offline, drain_scorer, run_during_next_batch
from threadcred.services.local.stack import start_service
from threadcred.services.maintenance import erasure
from threadcred.services.runtime.processes import stop_processes
from threadcred.services.scorer import incremental_update
from threadcred.services.scorer.offline import score_stories
from threadcred.services.scorer.worker import Scorer
from threadcred.stream.database import run_transaction
from threadcred.stream.events import Article, Delete, DeleteAuthor, Hide, HideAuthor
from threadcred.stream.graph.memory import build_stories
from threadcred.stream.ingest.store import store_events
from threadcred.stream.producer import Producer

URL = "https://news.example/bridge"
ARTICLE = Article(URL, "The bridge has been closed after an explosion. Police gave no reason.", "Bridge closed")
LATER = START + timedelta(days=1)


def run_erasure(engine):
    while run_transaction(engine, erasure.erase_batch):
        pass


def get_evidence(engine):
    return {badge["id"]: badge["evidence"] for badge in get_view_badges(engine)}


def get_quoted_ids(engine, story_id):
    return [reply["id"] for reply in get_evidence(engine)[story_id]["replies"]]


def build_shared_thread():
    root, *replies = make_thread("r", 5)
    return [ARTICLE, make_post("r", text=root.text, author=root.author, urls=[URL], aliases=["r-alias"]), *replies]


@pytest.fixture
def scorer(engine, model):
    """A scorer that has scored an article, and the thread `r` that links it."""
    scorer = Scorer(engine, model)
    store_events(engine, build_shared_thread())
    drain_scorer(scorer)
    return scorer


@pytest.mark.parametrize("story_id", ["r", URL])
def test_erased_edited_moved_and_hidden_replies_are_not_quoted_while_no_scorer_runs(engine, scorer, story_id):
    first, second, third = get_quoted_ids(engine, story_id)
    query_scalar(engine, "DELETE FROM outbox RETURNING 1")
    store_events(engine, [Delete(first) if first != "r" else Hide(first, updated_at=START)])
    run_erasure(engine)
    assert get_quoted_ids(engine, story_id) == [second, third]
    assert query_scalar(engine, "SELECT count(*) FROM outbox WHERE story_id = :id", id=story_id) == 1

    edited, moved = (
        make_post(second, "r", text="Corrected", updated_at=LATER),
        make_post(third, "elsewhere", updated_at=LATER),
    )
    store_events(engine, [edited, moved])
    run_erasure(engine)
    assert not get_evidence(engine).get(story_id, {"replies": []})["replies"]


def test_deleted_text_and_vectors_are_erased_from_a_quarantined_story(engine, model, scorer, monkeypatch):
    def raise_error(model, snapshot, *arguments):
        if any(update.story_id == "r" for update in snapshot.updates):
            raise ZeroDivisionError
        return original_apply(model, snapshot, *arguments)

    original_apply, deleted_id = incremental_update.apply_changes, get_quoted_ids(engine, "r")[0]
    events = [*build_shared_thread(), make_post("new", "r", offset_seconds=99), Delete(deleted_id)]
    store_events(engine, events[-2:-1])
    with monkeypatch.context() as patch:
        patch.setattr(incremental_update, "apply_changes", raise_error)
        drain_scorer(scorer)
    assert query_scalar(engine, "SELECT story_id FROM leases WHERE aside") == "r"

    store_events(engine, events[-1:])
    run_erasure(engine)
    assert deleted_id not in get_quoted_ids(engine, "r") + get_quoted_ids(engine, URL)
    query = "SELECT length(vector) FROM node_vectors WHERE story_id = 'r' AND post_id = :id"
    assert query_scalar(engine, query, id=deleted_id) == 0

    query_scalar(engine, "UPDATE leases SET expires_at = now() RETURNING 1")
    drain_scorer(scorer)
    assert_live_equals_offline(engine, model, events)


@pytest.mark.parametrize("event", [Delete("r"), DeleteAuthor("r-op")])
def test_a_deleted_root_loses_its_badge_while_no_scorer_runs(engine, scorer, event):
    store_events(engine, [event])
    run_erasure(engine)
    assert get_evidence(engine).keys() == {URL}
    assert get_quoted_ids(engine, URL) == []


@pytest.mark.parametrize("deletes_root", [False, True])
def test_a_batch_that_read_a_post_before_its_deletion_does_not_quote_it(engine, scorer, monkeypatch, deletes_root):
    deleted_id = "r" if deletes_root else get_quoted_ids(engine, "r")[0]
    store_events(engine, [HideAuthor("r-op", hidden=False, updated_at=START)])  # only to trigger rescoring
    run_erasure(engine)
    run_during_next_batch(monkeypatch, lambda: (store_events(engine, [Delete(deleted_id)]), run_erasure(engine)))
    assert scorer.step()
    assert "r" not in get_evidence(engine) if deletes_root else deleted_id not in get_quoted_ids(engine, "r")


def test_hiding_keeps_the_level_and_is_undone_once_every_reason_is_cleared(engine, scorer):
    def apply_events(*events):
        store_events(engine, events)
        run_erasure(engine)
        drain_scorer(scorer)
        [badge] = (candidate for candidate in get_view_badges(engine) if candidate["id"] == "r")
        return badge

    original = apply_events()
    reply_id, *other_ids = get_quoted_ids(engine, "r")
    author_id = reply_id.replace("-", "-user")
    hidden = apply_events(
        Hide("r-alias", updated_at=START),
        *(HideAuthor(author_id, reason=reason, updated_at=START) for reason in ("protected", "suspended")),
    )
    assert (hidden["level"], hidden["p_rumour"]) == (original["level"], original["p_rumour"])
    assert (hidden["evidence"]["sentences"], get_quoted_ids(engine, "r")) == ([], other_ids)

    apply_events(HideAuthor(author_id, reason="protected", hidden=False, updated_at=LATER))
    assert get_quoted_ids(engine, "r") == other_ids
    restored = apply_events(
        Hide("r-alias", hidden=False, updated_at=LATER),
        HideAuthor(author_id, reason="suspended", hidden=False, updated_at=LATER),
    )
    assert restored["evidence"] == original["evidence"]


@pytest.mark.parametrize("seed", range(3))
def test_live_evidence_equals_offline_evidence_for_any_order_of_hide_events(engine, model, seed):
    generator, events = random.Random(seed), build_shared_thread()
    for _ in range(12):
        number, updated_at = generator.randint(1, 5), generator.choice([START, LATER])
        event_type, id_ = generator.choice([(Hide, f"r-{number}"), (HideAuthor, f"r-user{number}"), (Hide, "r-alias")])
        events.append(event_type(id_, hidden=generator.random() < 0.5, updated_at=updated_at))
    scorer, stories = Scorer(engine, model), build_stories(events)
    for batch in split_into_batches(duplicate_and_shuffle(events, seed), seed, 8):
        store_events(engine, batch)
        run_erasure(engine)
        drain_scorer(scorer)
    assert all(story.hidden_ids for story in stories)
    offline = (json.loads(badge.model_dump_json()) for badge in score_stories(model, stories))
    assert get_evidence(engine) == {badge["id"]: badge["evidence"] for badge in offline}


def test_ingest_applies_a_deletion_from_kafka_to_the_badge_without_a_scorer(stack, engine, scorer):
    worker = start_service("ingest", stack.servers)
    try:
        with Producer(stack.servers.cluster) as producer:
            producer.send(Delete("r"))
        wait_until(lambda: "r" not in get_evidence(engine))
    finally:
        stop_processes([worker])
