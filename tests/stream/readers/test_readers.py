import gzip
import json
import random
from collections import Counter
from contextlib import closing

import msgspec
import pytest

from tests.samples import START, generate_mixed_events, make_post, make_tweet, write_events, write_pheme_thread
from threadcred.stream.events import Article, Author, Delete, DeleteAuthor, Ignored, Post, Unreadable, compute_digest
from threadcred.stream.graph.memory import build_stories
from threadcred.stream.readers import orphans
from threadcred.stream.readers.files import UnreadFile, read_path
from threadcred.stream.readers.payloads import read_document

MINIMAL_POST = {"id": "x:1", "text": "hi", "created_at": "2024-05-01T00:00:00Z"}


def read_payload(payload):
    [item] = read_document(json.dumps(payload).encode())
    return item


def test_the_event_type_is_detected_from_its_fields():
    assert read_payload(MINIMAL_POST) == Post("x:1", "hi", START)
    assert read_payload({"url": "https://example.org/a", "title": "T", "text": "B"}) == Article(
        "https://example.org/a", "B", "T"
    )
    assert read_payload({"delete": "x:1"}) == Delete("x:1")
    assert read_payload({"delete_author": "x:2"}) == DeleteAuthor("x:2")


@pytest.mark.parametrize(
    "overrides",
    [
        {"created_at": "2024-05-01T02:00:00+02:00"},
        {"created_at": "2024-05-01 00:00:00"},
        {"created_at": 1714521600},
        {"root_id": "x:1", "parent_id": "", "urls": [], "likes": -1, "unknown_field": 1},
    ],
)
def test_equivalent_posts_have_the_same_digest(overrides):
    assert compute_digest(read_payload(MINIMAL_POST | overrides)) == compute_digest(read_payload(MINIMAL_POST))


def test_digests_never_change():
    # Digests are stored, and determine which version of a post wins.
    assert (
        compute_digest(read_payload(MINIMAL_POST | {"author": {"id": "x:2", "followers": 3}})) == -5608859350961534640
    )


@pytest.mark.parametrize(
    ("overrides", "expected_reason"),
    [
        ({"id": 20}, "$.id"),
        ({"id": ""}, "`id`"),
        ({"id": "x" * 513}, "512 bytes"),
        ({"id": "x:\x00"}, "valid text"),
        ({"text": None}, "$.text"),
        ({"text": "a" * 100_001}, "100000"),
        ({"urls": ["a" * 50_001]}, "`urls`"),
        ({"created_at": "yesterday"}, "`created_at`"),
        ({"created_at": "0001-01-01T00:00:00+05:00"}, "out of range"),
        ({"parent_id": "x:1"}, "replies to itself"),
        ({"author": {"followers": 3}}, "`id`"),
    ],
)
def test_an_invalid_event_is_rejected_with_the_reason(overrides, expected_reason):
    item = read_payload(MINIMAL_POST | overrides)
    assert isinstance(item, Unreadable)
    assert expected_reason in item.reason


@pytest.mark.parametrize("number", ["NaN", "Infinity", "-Infinity", "1e999"])
def test_a_non_finite_number_in_an_optional_field_is_absent(number):
    def read_with_non_finite_fields(payload, *names):
        [item] = read_document(json.dumps(payload | dict.fromkeys(names, "?")).replace('"?"', number).encode())
        return item

    optional_fields = [name for name in Post.__struct_fields__ if name not in MINIMAL_POST]
    assert read_with_non_finite_fields(MINIMAL_POST, *optional_fields, "delete") == read_payload(MINIMAL_POST)
    assert read_with_non_finite_fields(
        MINIMAL_POST | {"author": {"id": "?", "followers": "?"}, "urls": ["?"]}
    ) == read_payload(MINIMAL_POST)
    assert read_with_non_finite_fields({"url": "https://e.org/a", "text": "B"}, "title", "id") == Article(
        "https://e.org/a", "B"
    )
    assert read_with_non_finite_fields(
        make_tweet(1), "favorite_count", "in_reply_to_status_id", "quoted_status"
    ) == read_payload(make_tweet(1))
    assert "`text`" in read_with_non_finite_fields(MINIMAL_POST, "text").reason


def test_data_frame_floats_and_nulls_are_accepted():
    author = {"id": "a", "followers": 1e6, "posts": "N/A", "verified": 1.0}
    row = MINIMAL_POST | {"likes": 3.0, "reposts": "nan", "delete": None, "author": author}
    assert read_payload(row) == Post("x:1", "hi", START, author=Author("a", 10**6, verified=True), likes=3)


@pytest.mark.parametrize(
    ("author", "category", "is_deleted"),
    [
        ("[deleted]", "deleted", True),
        ("ann", "author", True),
        ("[deleted]", "reddit", True),
        ("[deleted]", None, False),  # only the account was deleted
        ("ann", "automod_filtered", False),  # a moderator can approve it
    ],
)
def test_a_deleted_reddit_link_post_is_a_deletion(author, category, is_deleted):
    link_post = {"id": "abc", "created_utc": 1714521600, "title": "T", "selftext": "", "url": "https://e.org/a"}
    item = read_payload(link_post | {"author": author, "removed_by_category": category})
    assert (type(item), item.post_id) == (Delete if is_deleted else Post, "reddit:t3_abc")


@pytest.mark.parametrize("batch_size", [2, 1000])
def test_orphans_are_counted_in_any_order(batch_size, monkeypatch):
    monkeypatch.setattr(orphans, "BATCH_SIZE", batch_size)
    events = [make_post("root", aliases=["alias"]), Delete("deleted"), DeleteAuthor("absent"), make_post("a", "root")]
    events += [make_post("b", "alias"), make_post("c", "deleted"), make_post("d", "absent", root="root")]
    events += [make_post("e", "absent"), make_post("f", "absent"), make_post("g", "root", root="other")]
    for seed in range(5):
        random.Random(seed).shuffle(events)
        with closing(orphans.OrphanCounter()) as counter:
            assert list(counter.observe_events(events)) == events
            assert (counter.count_orphans(), counter.reply_count) == ((3, "absent"), 7)


def test_text_that_postgres_rejects_is_sanitized():
    assert read_payload(MINIMAL_POST | {"text": "a\x00b\ud83d"}).text == "a\ufffdb\ufffd"


def test_corrupted_records_never_raise():
    rng = random.Random(0)
    samples = [
        json.dumps(payload).encode()
        for payload in (MINIMAL_POST, make_tweet(5, reply_to=4), {"delete": {"status": {}}})
    ]
    type_counts = Counter()
    for _ in range(3000):
        data = bytearray(rng.choice(samples))
        index = rng.randrange(len(data))
        data[index : index + rng.randrange(4)] = rng.choice([b"", b"9" * 30, b"\xff", b'"', b"null", b"\\ud800", b"\n"])
        type_counts.update(type(item) for item in read_document(bytes(data)))
    assert type_counts[Post] > 100
    assert type_counts[Unreadable] > 100
    assert "nested" in next(read_document(b"[" * 200_000)).reason


def test_a_tweet_keeps_its_exact_id_full_text_and_links():
    body = {"full_text": "a &amp; b &copy=1", "entities": {"urls": [{"url": "t", "expanded_url": "https://e.org"}]}}
    item = read_payload(make_tweet(2**62 + 1, "a &amp;…", 7, id=float(2**62), extended_tweet=body, favorite_count=0))
    assert (item.id, item.parent_id, item.created_at) == (f"x:{2**62 + 1}", "x:7", START)
    assert (item.text, item.urls, item.likes, item.reposts) == ("a & b &copy=1", ["https://e.org"], 0, None)
    assert item.author == Author("x:905", followers=12, following=3, verified=False)


def test_retweets_and_notices_are_parsed():
    assert read_payload(make_tweet(2, "RT hello", retweeted_status=make_tweet(1))).id == "x:1"
    assert read_payload({"delete": {"status": {"id": 1, "id_str": "1"}}}) == Delete("x:1")
    assert read_payload({"limit": {"track": 5}}) == Ignored("limit")


LAYOUTS = {
    "windows": lambda lines: b"\xef\xbb\xbf" + b"\r\n".join(lines),
    "blank lines": lambda lines: b"\n\n\n" + b"\n \n".join(lines) + b"\n\n",
    "array": lambda lines: b"[" + b",".join(lines) + b"]",
    "array, one item per line": lambda lines: b"[\n" + b",\n".join(lines) + b"\n]\n",
    "indented": lambda lines: json.dumps([json.loads(line) for line in lines], indent=2).encode(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", ["events.json", "EVENTS.JSONL.GZ"])
def test_file_layouts_parse_to_the_same_events(layout, name, tmp_path):
    events = generate_mixed_events(0, 20)
    data = LAYOUTS[layout]([msgspec.json.encode(event) for event in events])
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("GZ") else data)
    assert list(read_path(tmp_path)) == events


def test_an_invalid_line_is_reported_and_adjacent_lines_are_read(tmp_path):
    path = write_events(tmp_path / "a.jsonl", [make_post("a"), {"id": "b"}, make_post("c")])
    first, invalid, last = read_path(path)
    assert (first.id, last.id, invalid.location, invalid.payload) == ("a", "c", f"{path}:2", b'{"id":"b"}')


@pytest.mark.parametrize("source_directory", ["source-tweets", "source-tweet"])
def test_a_pheme_directory_sets_the_root_id_of_every_reply(source_directory, tmp_path):
    source = make_tweet(1, reply_to=999)
    reactions = [source, make_tweet(2, "two", 1), make_tweet(3, "three", 404), make_tweet(4, "four")]
    directory = write_pheme_thread(tmp_path / "flood" / "rumours", source, reactions, {"true": "1"}, source_directory)
    (directory / "reactions" / "._2.json").write_bytes(b"\x00\x05")
    [story] = build_stories(read_path(tmp_path))
    assert (story.root.id, story.comments) == ("x:1", 3)


def test_thread_files_that_are_neither_posts_nor_metadata_are_reported(tmp_path):
    directory = write_pheme_thread(tmp_path, make_tweet(1), annotation={"true": "1"})
    for name in ("structure.json", "urls.dat", "more.jsonl", "reactions/2.json.gz", "../README", "../dev-key.json"):
        (directory / name).write_text("{}")
    root, *unread = read_path(tmp_path)
    assert root.id == "x:1"
    assert [(type(item), item.location) for item in unread] == [
        (UnreadFile, str(directory / name)) for name in ("more.jsonl", "reactions/2.json.gz")
    ]


def test_a_reddit_thread_in_phemes_layout_keeps_its_root(tmp_path):
    common_fields = {"created_utc": 1714521600, "author": "ann"}
    reply = common_fields | {"id": "b", "body": "B", "parent_id": "t3_a", "link_id": "t3_a"}
    for name, payload in {"source-tweet": common_fields | {"id": "a", "title": "A"}, "replies": reply}.items():
        (tmp_path / name).mkdir()
        write_events(tmp_path / name / f"{payload['id']}.json", [payload])
    [story] = build_stories(read_path(tmp_path))
    assert (story.root.id, story.comments) == ("reddit:t3_a", 1)


def test_all_of_pheme_is_read(pheme):
    items = list(read_path(pheme))
    assert {type(item) for item in items} == {Post}
    stories = build_stories(items)
    assert (len(stories), sum(story.comments for story in stories)) == (5763, 93883)
    assert len({item.author.id for item in items}) == 47877
