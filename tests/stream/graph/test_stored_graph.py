import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import permutations

import msgspec
import pytest
from sqlalchemy import text

from tests.checks import query_scalar
from tests.samples import (
    START,
    duplicate_and_shuffle,
    generate_linked_events,
    generate_mixed_events,
    make_post,
    make_thread,
    split_into_batches,
)
from threadcred.services.maintenance import retention
from threadcred.stream.cluster import Cluster
from threadcred.stream.events import Article, Delete, DeleteAuthor
from threadcred.stream.graph import adoption, reads, writes
from threadcred.stream.graph.memory import Story, build_stories
from threadcred.stream.ingest.store import RecordStore, store_events
from threadcred.stream.topics import Record

ROOTS_QUERY = "SELECT id, comments FROM stories JOIN posts USING (id) WHERE anchor_id IS NULL AND text IS NOT NULL"
WAITING_COUNT = "SELECT count(*) FROM posts WHERE story_id IS NULL AND text IS NOT NULL"


def load_stories(engine):
    with engine.connect() as connection:
        nodes = reads.get_nodes(connection, connection.scalars(text("SELECT id FROM posts")).all())
        roots = sorted(connection.execute(text(ROOTS_QUERY)))
        shared_ids = set(connection.scalars(text("SELECT id FROM posts WHERE shared")))
    nodes.sort(key=lambda node: (node.comment.place, node.comment.id))
    threads = [
        ([node for node in nodes if node.comment.story_id == id_], comment_count) for id_, comment_count in roots
    ]
    stories = [Story(nodes[0].comment, nodes, comment_count) for nodes, comment_count in threads]

    def attach_linked_threads(story):
        linked_stories = [
            other for other in stories if other.root.article_id == story.root.id and story.root.is_article
        ]
        linked_nodes = [node for other in linked_stories for node in other.nodes if node.comment.id in shared_ids]
        return Story(
            story.root, story.nodes + linked_nodes, story.comments + sum(1 + other.comments for other in linked_stories)
        )

    return list(map(attach_linked_threads, stories))


@pytest.mark.parametrize("seed", range(16))
def test_stored_graph_equals_memory_graph_for_any_order_and_repetition(engine, seed):
    events = (generate_linked_events if seed % 2 else generate_mixed_events)(seed)
    for batch in split_into_batches(duplicate_and_shuffle(events, seed), seed):
        store_events(engine, batch)
    assert load_stories(engine) == build_stories(events)


@pytest.mark.parametrize("seed", range(4))
def test_stored_graph_equals_memory_graph_with_three_concurrent_workers(engine, seed):
    events = (generate_linked_events if seed % 2 else generate_mixed_events)(seed, 300)
    with ThreadPoolExecutor(3) as pool:
        list(
            pool.map(
                lambda batch: store_events(engine, batch), split_into_batches(duplicate_and_shuffle(events, seed), seed)
            )
        )
    assert load_stories(engine) == build_stories(events)


@pytest.mark.parametrize("seed", range(3))
def test_flood_flags_are_correct_after_each_insertion_and_deletion(engine, seed):
    same_author_replies = [
        make_post(f"a{n}", "r", offset_seconds=n, author="ann", text=None if n % 9 else "FAKE") for n in range(21)
    ]
    duplicate_replies = [make_post(f"b{n}", "r", offset_seconds=2 * n, author=f"u{n}", text="FAKE") for n in range(8)]
    rng, sent = random.Random(seed), [make_post("r")]
    flood = rng.sample(same_author_replies + duplicate_replies, 29)
    for event in flood + [Delete(reply.id) for reply in rng.sample(flood, 15)]:
        store_events(engine, [sent[0], event])
        sent.append(event)
        assert load_stories(engine) == build_stories(sent)


def test_a_deep_chain_waits_until_its_root_arrives(engine):
    store_events(engine, [make_post(f"c{n}", f"c{n - 1}", offset_seconds=n) for n in range(10_000, 0, -1)])
    assert query_scalar(engine, WAITING_COUNT) == 10_000
    store_events(engine, [make_post("c0")])
    assert (query_scalar(engine, WAITING_COUNT), query_scalar(engine, "SELECT comments FROM stories")) == (0, 10_000)


def test_a_reply_with_a_root_id_does_not_wait_for_its_parent(engine):
    store_events(engine, [make_post("r"), make_post("a", "lost", root="r"), make_post("b", "lost")])
    assert (query_scalar(engine, WAITING_COUNT), query_scalar(engine, "SELECT comments FROM stories")) == (1, 1)


def test_a_reply_with_a_root_id_does_not_wait_for_its_root(engine):
    events = [make_post("a", "r", root="r"), make_post("b", "a")]
    store_events(engine, events)
    assert (query_scalar(engine, WAITING_COUNT), load_stories(engine)) == (0, [])
    store_events(engine, [make_post("r")])
    assert [story.comments for story in load_stories(engine)] == [2]


def test_a_version_that_first_names_its_parent_as_its_root_stays_in_its_story(engine):
    events = [
        make_post("r"),
        make_post("a", "r"),
        make_post("b", "a"),
        make_post("c", "b"),
        make_post("b", "a", root="a", updated_at=START),
    ]
    for event in events:
        store_events(engine, [event])
    assert load_stories(engine) == build_stories(events)
    assert [story.comments for story in load_stories(engine)] == [3]


def test_a_reply_whose_root_id_names_a_reply_joins_that_replys_story_in_any_order(engine):
    expected = []
    for index, order in enumerate(permutations(range(4))):
        root, first, second, third = (f"{index:02}{name}" for name in "rabc")
        events = [
            make_post(root),
            make_post(first, root),
            make_post(second, first, root=first),
            make_post(third, second),
        ]
        for position in order:
            store_events(engine, [events[position]])
        expected += build_stories(events)
    assert [story.comments for story in expected] == [3] * 24
    assert load_stories(engine) == expected


def test_retention_moves_the_replies_that_an_earlier_release_left_under_a_reply(engine):
    with engine.begin() as connection:
        writes.write_batch(
            connection, [make_post("r"), make_post("a", "r"), make_post("b", "a", root="a"), make_post("c", "b")]
        )
        connection.execute(text("UPDATE stories SET grew_at = now() - interval '9 days'"))
    assert [story.comments for story in load_stories(engine)] == [1]
    retention.sweep_expired(engine, retention.RetentionPolicy(timedelta(days=8)))
    assert [story.comments for story in load_stories(engine)] == [3]


@pytest.mark.parametrize("shape", ["chain", "star", "tree", "false root", "deleted author"])
def test_one_event_that_changes_many_rows_is_applied_in_bounded_transactions(engine, shape):
    row_count = 2 * writes.ROWS_PER_TRANSACTION + 100
    get_parent = {"chain": lambda n: n - 1, "tree": lambda n: n // 2}.get(shape, lambda n: 0)
    root = "c0" if shape == "false root" else None
    author = "ann" if shape == "deleted author" else None
    replies = [
        make_post(f"c{n}", f"c{get_parent(n)}", offset_seconds=n, root=root, author=author)
        for n in range(1, row_count + 1)
    ]
    store_events(engine, [make_post("r"), *replies, *([make_post("c0", "r")] if author else [])])
    store_events(engine, [DeleteAuthor(author) if author else make_post("c0", "r")])
    assert query_scalar(engine, "SELECT comments FROM stories WHERE id = 'r'") == (1 if author else row_count + 1)
    rows_by_transaction = "SELECT count(*) FROM posts WHERE id > 'c0' AND id < 'r' GROUP BY xmin::text"
    assert query_scalar(engine, f"SELECT max(count) FROM ({rows_by_transaction}) counts") <= writes.ROWS_PER_TRANSACTION


def test_a_large_batch_is_stored_completely_by_both_worker_threads(engine, monkeypatch):
    monkeypatch.setattr("threadcred.stream.ingest.store.EVENTS_PER_TRANSACTION", 20)
    events = generate_mixed_events(5, 300)
    payloads = [
        b"\n".join(map(msgspec.json.encode, batch))
        for batch in split_into_batches(duplicate_and_shuffle(events, 5), 5, 60)
    ]
    RecordStore(engine, Cluster("")).store_records(
        [Record("comments", 0, offset, payload) for offset, payload in enumerate(payloads)]
    )
    assert load_stories(engine) == build_stories(events)


def test_the_sweep_adopts_replies_left_waiting_by_a_crash(engine):
    store_events(engine, [make_post("a", "r"), make_post("b", "a")])
    with engine.begin() as connection:
        writes.write_batch(connection, [make_post("r")])
    assert query_scalar(engine, WAITING_COUNT) == 2
    adoption.sweep_waiting_replies(engine)
    assert query_scalar(engine, WAITING_COUNT) == 0


@pytest.mark.parametrize("deletion", [Delete("a"), DeleteAuthor("ann")])
def test_a_tombstone_keeps_no_text_and_no_author(engine, deletion):
    reply = make_post("a", "r", text="secret words", author="ann", urls=["https://secret.example"])
    for event in (make_post("r"), reply, deletion, reply):
        store_events(engine, [event])
    row = query_scalar(engine, "SELECT post::text FROM posts post WHERE id = 'a'")
    assert "secret" not in row
    assert "ann" not in row


def test_the_later_version_of_an_article_wins_under_any_spelling_of_its_url(engine):
    versions = [
        Article("http://www.example.org/a/", "corrected", "T", START),
        Article("https://example.org/a", "first"),
    ]
    for version in versions:
        store_events(engine, [version])
    assert [(story.root.id, story.root.body) for story in load_stories(engine)] == [
        ("https://example.org/a", "T\ncorrected")
    ]


def test_the_longest_ids_fit_every_index(engine):
    rng = random.Random(0)
    url, author = "https://e.org/" + rng.randbytes(505).hex(), rng.randbytes(256).hex()
    events = [Article(url, "text"), make_post(author, author=author, urls=[url], aliases=[author[::-1]])]
    store_events(engine, events)
    assert load_stories(engine) == build_stories(events)


def test_copies_of_one_version_keep_the_maximum_counts_in_any_order(engine):
    for likes in (3, 40, 7, None, 12):
        store_events(engine, [make_post("r", likes=likes)])
    assert query_scalar(engine, "SELECT likes FROM posts") == 40
    store_events(engine, [make_post("r", likes=2, updated_at=START)])
    assert query_scalar(engine, "SELECT likes FROM posts") == 2


def test_the_views_show_the_edges_that_gcal_reads(engine):
    events = make_thread("r", 14)
    store_events(engine, events)
    [story] = build_stories(events)
    with engine.connect() as connection:
        comment_edges = set(map(tuple, connection.execute(text("SELECT earlier_id, comment_id FROM comment_edges"))))
        user_edges = set(map(tuple, connection.execute(text("SELECT user_id, comment_id FROM user_edges"))))
    assert comment_edges == {(other.id, node.comment.id) for node in story.nodes for other in node.earlier}
    assert user_edges == {(event.author.id, event.id) for event in events}
