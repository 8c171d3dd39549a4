import dataclasses
import json
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest
from msgspec.structs import replace
from sqlalchemy import event as sql_event
from sqlalchemy import text

from tests.checks import assert_same_badges, get_live_badges, query_scalar
from tests.samples import (
    START,
    duplicate_and_shuffle,
    generate_linked_events,
    generate_mixed_events,
    make_post,
    make_thread,
    split_into_batches,
)
from threadcred.models.scoring.checkpoints import SHIPPED_MODEL, load_model, save_model
from threadcred.models.scoring.inference import Model
from threadcred.services.scorer import incremental_update, leases, snapshot, text_vectors
from threadcred.services.scorer.offline import score_stories
from threadcred.services.scorer.worker import Scorer
from threadcred.stream.database import Listener
from threadcred.stream.events import Delete
from threadcred.stream.graph.changes import PENDING_CHANNEL
from threadcred.stream.graph.memory import build_stories
from threadcred.stream.ingest.store import store_events

PENDING_COUNT = "SELECT count(*) FROM stories WHERE pending_since IS NOT NULL"


@pytest.fixture(scope="module")
def deep_model(tmp_path_factory):
    """A model that encodes replies with one encoder layer."""
    weights, path = load_model(SHIPPED_MODEL)[0], tmp_path_factory.mktemp("deep") / "model"
    weights.gcal.config = dataclasses.replace(weights.gcal.config, reply_layers=1, distilled=False)
    save_model(weights, path)
    return Model.load(path, "cpu")


def drain_scorer(scorer):
    while scorer.step():
        pass


def assert_live_equals_offline(engine, model, events):
    assert (query_scalar(engine, PENDING_COUNT), query_scalar(engine, "SELECT count(*) FROM changes")) == (0, 0)
    offline = [json.loads(badge.model_dump_json()) for badge in score_stories(model, build_stories(events))]
    assert_same_badges(get_live_badges(engine), offline)


def run_during_next_batch(monkeypatch, action):
    """Run `action` once, after a scorer has read its snapshot and before it writes."""
    original_apply = incremental_update.apply_changes

    def run_action_then_apply(*arguments):
        monkeypatch.setattr(incremental_update, "apply_changes", original_apply)
        action()
        return original_apply(*arguments)

    monkeypatch.setattr(incremental_update, "apply_changes", run_action_then_apply)


@pytest.mark.parametrize("seed", range(10))
def test_live_equals_offline_after_any_history(engine, model, seed, monkeypatch):
    if seed % 2:  # the scorer lags, and applies old changes to a newer graph
        monkeypatch.setattr(snapshot, "CHANGES_PER_BATCH", 16)
    events, scorer = (generate_mixed_events if seed < 4 else generate_linked_events)(seed), Scorer(engine, model)
    for batch in split_into_batches(duplicate_and_shuffle(events, seed), seed):
        store_events(engine, batch)
        scorer.step()
    drain_scorer(scorer)
    assert_live_equals_offline(engine, model, events)
    # Check for extra or missing nodes, whose effect on a score could be within the tolerance.
    node_count = sum(len(story.nodes) for story in build_stories(events))
    assert query_scalar(engine, "SELECT count(*) FROM node_vectors") == node_count


def test_unusual_texts_score_the_same_live_and_offline(engine, model):
    unusual_texts = [
        "",
        " \n ",
        "😀",
        "@ann",
        "https://t.co/a",
        "a" * 100_000,
        "No. " * 25_000,
        "@a " * 30_000,
        "\ufffd<s>[SEP]",
    ]
    events = [make_post(f"r{n}", text=content) for n, content in enumerate(unusual_texts)]
    events += [
        make_post(f"c{n}", "r7", text=content, offset_seconds=n * 10**10, author=f"u{n}")
        for n, content in enumerate(unusual_texts)
    ]
    store_events(engine, events)
    drain_scorer(Scorer(engine, model))
    assert_live_equals_offline(engine, model, events)


def test_evidence_follows_deletions_and_equals_offline(engine, model):
    events, scorer = make_thread("r", 12), Scorer(engine, model)
    store_events(engine, events)
    for _ in range(3):
        drain_scorer(scorer)
        [live], [offline] = get_live_badges(engine), score_stories(model, build_stories(events))
        assert live["evidence"] == offline.evidence.model_dump()
        assert len(live["evidence"]["replies"]) == 3
        events += [Delete(reply["id"]) for reply in live["evidence"]["replies"]]
        store_events(engine, events)


@pytest.mark.parametrize(("account_count", "posts_per_account"), [(1, 500), (50, 1)])
def test_a_flood_does_not_change_the_badge(engine, model, account_count, posts_per_account):
    scorer = Scorer(engine, model)
    store_events(engine, [*make_thread("rated", 4), *make_thread("unrated", 2)])
    drain_scorer(scorer)
    before = get_live_badges(engine)
    flood = [
        make_post(
            f"{root}-flood{account}-{n}",
            root,
            text=f"FAKE, a hoax! {n}",
            offset_seconds=account + n,
            author=f"bot{account}",
        )
        for root in ("rated", "unrated")
        for account in range(account_count)
        for n in range(posts_per_account)
    ]
    for batch in split_into_batches(flood, 0, account_count * posts_per_account // 10):
        store_events(engine, batch)
        scorer.step()
    drain_scorer(scorer)
    assert_same_badges(
        [
            badge | {"comments": badge["comments"] - account_count * posts_per_account}
            for badge in get_live_badges(engine)
        ],
        before,
    )


def test_two_scorers_run_concurrently_with_ingest(engine, model):
    events = generate_linked_events(7, 200)
    with ThreadPoolExecutor(3) as pool:
        ingest = pool.submit(lambda: [store_events(engine, batch) for batch in split_into_batches(events[::-1], 7, 8)])

        def run_scorer(scorer):
            while scorer.step() or not ingest.done():
                pass

        list(pool.map(run_scorer, [Scorer(engine, model), Scorer(engine, Model.load(device="cpu"))]))
        ingest.result()
    drain_scorer(Scorer(engine, model))
    assert_live_equals_offline(engine, model, events)


def test_a_late_post_rescores_its_authors_comment_in_another_story(engine, model):
    events = [make_post("r"), make_post("a", "r", offset_seconds=10, author="ann")]
    scorer = Scorer(engine, model)
    store_events(engine, events)
    drain_scorer(scorer)
    before = query_scalar(engine, "SELECT p_rumour FROM badges WHERE id = 'r'")
    events.append(make_post("s", offset_seconds=5, author="ann", text="BREAKING: hostages reportedly taken downtown"))
    store_events(engine, events)
    drain_scorer(scorer)
    assert query_scalar(engine, "SELECT p_rumour FROM badges WHERE id = 'r'") != before
    assert_live_equals_offline(engine, model, events)


@pytest.mark.parametrize("restarts", [True, False])
def test_each_text_is_encoded_once(engine, model, deep_model, restarts, monkeypatch):
    model = deep_model if restarts else model
    encoder = model.encoders.reply
    encode_counts, original_encode, scorer = Counter(), encoder.embed_texts, Scorer(engine, model)
    monkeypatch.setattr(
        encoder,
        "embed_texts",
        lambda texts, *arguments: encode_counts.update(texts) or original_encode(texts, *arguments),
    )
    events = [*make_thread("r", 30), make_post("s", text="post r-3")]
    for batch in split_into_batches(duplicate_and_shuffle(events, 0), 0, 6):
        store_events(engine, batch)
        drain_scorer(Scorer(engine, model) if restarts else scorer)
    # The distilled encoder encodes a root and a reply differently, and one text here is used as both.
    assert (len(encode_counts), set(encode_counts.values())) == (31 if restarts else 32, {1})
    assert_live_equals_offline(engine, model, events)


def test_the_in_memory_text_vector_cache_is_bounded(engine, model, monkeypatch):
    monkeypatch.setattr(text_vectors, "MAX_RECENT_TEXTS", 5)
    cache = text_vectors.TextVectorCache(engine, model.encoders.reply)
    references = [weakref.ref(cache.get_vectors({f"text {n}": None}, None)[f"text {n}"]) for n in range(40)]
    assert 5 <= sum(reference() is not None for reference in references) <= 12


def test_neither_a_backlog_nor_a_viral_thread_delays_a_new_story(engine, model, monkeypatch):
    monkeypatch.setattr(leases, "MAX_STORIES", 8)
    monkeypatch.setattr(snapshot, "CHANGES_PER_BATCH", 64)
    scorer = Scorer(engine, model)
    store_events(engine, make_thread("viral", 2000))
    for n in range(40):
        store_events(engine, [make_post(f"old{n}")])
    scorer.step()
    for n in range(3):
        store_events(engine, make_thread(f"fresh{n}", 4))
        scorer.step()
        assert f"fresh{n}" in {badge["id"] for badge in get_live_badges(engine)}
    # New stories do not block the backlog either, which is scored oldest first.
    assert {f"old{n}" for n in range(20)} <= {badge["id"] for badge in get_live_badges(engine)}
    assert query_scalar(engine, PENDING_COUNT) > 10


def test_a_model_that_fails_on_every_story_terminates_the_scorer(engine, model, monkeypatch):
    store_events(engine, make_thread("r", 1))
    monkeypatch.setattr(model, "predict", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        Scorer(engine, model).run()


@pytest.mark.parametrize("switches", [True, False])
def test_deletion_withdraws_the_badge_and_every_vector_of_the_text(engine, model, deep_model, switches):
    scorer = Scorer(engine, deep_model)
    store_events(engine, make_thread("r", 3))
    drain_scorer(scorer)
    store_events(engine, [Delete("r"), Delete("r-2")])
    if switches:  # to a model that stores no text vectors
        scorer = Scorer(engine, model)
    scorer.step()
    assert get_live_badges(engine) == []
    drain_scorer(scorer)
    cached_ids = query_scalar(engine, "SELECT array_agg(post_id ORDER BY post_id) FROM text_vectors")
    assert cached_ids == (None if switches else ["r-1", "r-3"])
    assert query_scalar(engine, "SELECT count(*) FROM node_vectors") == 0
    assert query_scalar(engine, "SELECT reading || sums FROM story_sums") == b""


def test_a_reply_that_arrives_during_a_batch_leaves_the_story_pending(engine, model, monkeypatch):
    events, scorer = make_thread("r", 5), Scorer(engine, model)
    store_events(engine, events[:-1])
    # This runs in the scorer's thread, so it would hang if the scorer held a lock that ingest needs.
    run_during_next_batch(monkeypatch, lambda: store_events(engine, events[-1:]))
    scorer.step()
    assert (get_live_badges(engine)[0]["comments"], query_scalar(engine, PENDING_COUNT)) == (4, 1)
    drain_scorer(scorer)
    assert_live_equals_offline(engine, model, events)


def test_a_scorer_that_lost_its_lease_writes_nothing(engine, model, monkeypatch):
    events, other_scorer = make_thread("r", 6), Scorer(engine, model)
    store_events(engine, events[:4])

    def take_over_lease():
        assert not other_scorer.step()
        query_scalar(engine, "UPDATE leases SET expires_at = now() RETURNING 1")
        store_events(engine, events[4:])
        drain_scorer(other_scorer)

    run_during_next_batch(monkeypatch, take_over_lease)
    Scorer(engine, model).step()
    assert_live_equals_offline(engine, model, events)


def test_the_newest_scorers_model_replaces_the_old_one(engine, model, tmp_path):
    weights, _ = load_model(SHIPPED_MODEL)
    weights.gcal.comments.text[1].weight.data *= 0.5
    save_model(weights, tmp_path / "other.safetensors")
    other_model = Model.load(tmp_path / "other.safetensors", "cpu")
    events, old_scorer = generate_linked_events(3, 60), Scorer(engine, model)
    store_events(engine, events)
    drain_scorer(old_scorer)
    new_scorer = Scorer(engine, other_model)
    while new_scorer.step():
        assert not old_scorer.step()
    assert_live_equals_offline(engine, other_model, events)


def test_a_commit_wakes_a_waiting_scorer(engine):
    with closing(Listener(engine, PENDING_CHANNEL)) as listener, ThreadPoolExecutor(1) as pool:
        listener.wait(0)
        for id_ in ("first", "second"):  # an unread notification would end every later wait immediately
            future = pool.submit(listener.wait, 200)
            with pytest.raises(TimeoutError):
                future.result(0.3)
            store_events(engine, [make_post(id_)])
            future.result(60)


def test_a_change_costs_the_same_on_a_long_thread_as_on_a_short_one(engine, model, monkeypatch):
    """Cost is measured in rows that Postgres visits and nodes that the model runs, which system load cannot affect."""
    scorer = Scorer(engine, model)
    for name, size in (("short", 50), ("long", 5000)):
        store_events(engine, make_thread(name, size))
    drain_scorer(scorer)
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.execute(text("VACUUM"))  # otherwise the first read of the queue would visit its dead rows
    counters, original_encode = Counter(), model.encode_comments
    monkeypatch.setattr(
        model,
        "encode_comments",
        lambda views, *arguments: counters.update(nodes=len(views)) or original_encode(views, *arguments),
    )

    visited_rows_query = """
        SELECT sum(pg_stat_get_xact_tuples_returned(oid) + pg_stat_get_xact_tuples_fetched(oid))::int
        FROM pg_class WHERE relnamespace = 'public'::regnamespace"""

    def make_row_counter(sign):
        return lambda _, cursor, statement, *__: (
            statement.startswith("SET")
            or counters.update(rows=sign * cursor.connection.execute(visited_rows_query).fetchone()[0])
        )

    sql_event.listen(engine, "before_cursor_execute", make_row_counter(-1))
    sql_event.listen(engine, "after_cursor_execute", make_row_counter(1))

    def measure_cost(name, make_event):
        counters.clear()
        store_events(engine, [make_event(name)])
        drain_scorer(scorer)
        return counters["nodes"], counters["rows"]

    for make_event, expected_nodes in (
        (lambda name: make_post(f"{name}-new", name, offset_seconds=9000, author=f"{name}-x"), 1),
        (lambda name: make_post(f"{name}-late", name, offset_seconds=20.5, author=f"{name}-y"), 11),
        (lambda name: Delete(f"{name}-35"), 10),
        (lambda name: replace(make_thread(name, 5)[5], text="edited", updated_at=START + timedelta(1)), 11),
    ):
        short_cost, long_cost = measure_cost("short", make_event), measure_cost("long", make_event)
        assert short_cost[0] == long_cost[0] == expected_nodes
        assert 0 < long_cost[1] <= 1.2 * short_cost[1]
