import json
import random
import tracemalloc
from collections import deque
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import jsonschema
import msgspec
import pytest

from tests.samples import START, generate_linked_events, make_post, make_tweet
from threadcred.stream.events import Article, Author, Delete, Hide, HideAuthor, Post, Unreadable, build_json_schema
from threadcred.stream.readers import documents, files, records
from threadcred.stream.readers.files import UnreadFile, read_path
from threadcred.stream.readers.mapping import Mapping
from threadcred.stream.readers.payloads import Formats, encode_dead_letter, read_document
from threadcred.stream.readers.times import parse_time

TIME = datetime(2015, 1, 27, 11, 6, tzinfo=UTC)
POSTS = [
    Post(
        "x:1", 'Two\nlines; "quoted", café', TIME, author=Author("x:7", 1234, verified=True), urls=["https://e.org/a"]
    ),
    Post("x:2", "", TIME, "x:1"),
]
TABLE = """id,text,created_at,parent_id,author_id,followers,verified,urls
x:1,"Two
lines; ""quoted"", café",2015-01-27T11:06:00Z,,x:7,1234,true,https://e.org/a
x:2,,2015-01-27T11:06:00Z,x:1,,,,
"""
TABLE_VARIANTS = {
    "clean.csv": TABLE,
    "windows.CSV": "\ufeff" + TABLE.replace("\n", "\r\n"),
    "titled.txt": "Posts, exported today\n\n" + TABLE + ",,,,,,,\n\n",
    "european.csv": "sep=;\n" + TABLE.replace(",", ";").replace("; caf", ", caf").replace("1234", "1.234"),
    "tabs.tsv": TABLE.replace(",", "\t").replace("\t caf", ", caf").replace("2015-01-27T11:06:00Z", "27/01/2015 11:06"),
    "typed.csv": TABLE.replace("id,text,created_at", "ID, Text, Created At").replace("author_id", "author.id"),
    "cells.csv": TABLE.replace("1234,true", '"1,234",TRUE').replace("x:1,,,,", "x:1,NULL,NaN,,[]"),
}


def read_content(tmp_path, content, name="posts.csv", **formats):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_path(tmp_path / name, Formats(**formats)))


@pytest.mark.parametrize("name", TABLE_VARIANTS)
def test_table_variants_parse_to_the_same_posts(tmp_path, name):
    assert read_content(tmp_path, TABLE_VARIANTS[name], name) == POSTS


@pytest.mark.parametrize(
    ("row", "expected_reason"),
    [
        (b"5.5E+17,a,2015-01-27", "a spreadsheet has rounded"),
        (b'"5,52783E+17",a,2015-01-27', "a spreadsheet has rounded"),
        (b"1,a,01/02/2015", "--date-order"),
        (b"1,a,42031.46", "day number"),
        (b"1,a,11:06", "lacks a year"),
        (b"1,a,27 Jan 2015 11:06 CST", "is not a time"),
        (b"1,a, b,2015-01-27", "more cells"),
        (b"1,caf\xe9,2015-01-27", "not UTF-8"),
        (b'1,"a"b,2015-01-27', "not CSV"),
        pytest.param(b"1,a,2015-01-27" + b"," * 2**20 + b"3,c,2015-01-27", "1,048,576 characters", id="long-row"),
    ],
)
def test_an_invalid_row_is_reported_and_remains_invalid_as_a_dead_letter(tmp_path, row, expected_reason):
    invalid, valid = read_content(tmp_path, b"id,text,created_at\n" + row + b"\n2,b,2015-01-27\n")
    assert (invalid.location, expected_reason in invalid.reason, valid.id) == (f"{tmp_path}/posts.csv:2", True, "2")
    [dead_letter] = read_document(encode_dead_letter(invalid, 10**6))
    assert (dead_letter.payload, dead_letter.reason) == (invalid.payload, invalid.reason)
    assert next(read_document(dead_letter.payload)).reason


def test_ids_zero_padded_by_spreadsheet_rounding_are_rejected(tmp_path):
    rows = "".join(f"55278323841526{index}000,a,2015-01-27\n" for index in range(1, 5))
    assert {"rounded" in item.reason for item in read_content(tmp_path, "id,text,created_at\n" + rows)} == {True}


def test_an_article_table_is_read_and_an_unknown_header_is_rejected(tmp_path):
    assert read_content(tmp_path, "URL,Title,Text\nhttps://e.org/a,T,B\n") == [Article("https://e.org/a", "B", "T")]
    assert "header" in read_content(tmp_path, "id,label\n1,true\n", "labels.csv")[0].reason
    assert [type(item).__name__ for item in read_path(tmp_path)] == ["UnreadFile", "Article"]


@pytest.mark.parametrize(
    "header",
    ["id,text,created_at,in_reply_to_status_id,user_id", "Tweet ID,full_text,createdAt,in_reply_to_tweet_id,user_id"],
)
def test_a_table_with_x_columns_is_read_as_x_posts(tmp_path, header):
    rows = "11,a,2024-05-01,,7,https://x.com/u/status/11\n12,b,2024-05-01,11.0,8,https://x.com/u/status/12\n"
    assert read_content(tmp_path, f"{header},url\n{rows}") == [
        Post("x:11", "a", START, author=Author("x:7")),
        Post("x:12", "b", START, "x:11", author=Author("x:8")),
    ]


@pytest.mark.parametrize(
    "column", ["reply_to", "In Reply To ID", "inReplyToId", "parent", "to_tweetid", "conversation_id"]
)
def test_a_reply_in_an_unknown_column_is_rejected_and_not_read_as_a_root(tmp_path, column):
    root, reply = read_content(tmp_path, f"id,text,created_at,{column}\n1,a,2024-05-01,\n2,b,2024-05-01,1\n")
    assert root == Post("1", "a", START)
    assert "rename it to `parent_id`" in reply.reason


def test_a_table_with_reddit_columns_gets_reddit_ids(tmp_path):
    comments = """id,created_at,author,text,parent_id,link_id
        root01,2024-05-01,ann,a,,
        reply1,2024-05-01,[deleted],b,t3_root01,t3_root01
        reply2,2024-05-01,[deleted],[deleted],t1_reply1,t3_root01
    """
    root = Post("reddit:t3_root01", "a", START, author=Author("reddit:ann"))
    assert read_content(tmp_path, comments) == [
        root,
        Post("reddit:t1_reply1", "b", START, root.id, root.id),
        Delete("reddit:t1_reply2"),
    ]
    assert read_content(tmp_path, "id,created_at,author,title,text,subreddit\nroot01,2024-05-01,ann,a,,news\n") == [
        root
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("posts.csv", "url,text,created_at\nhttps://x.com/u/status/1,a,2024-05-01\n"),
        ("posts.csv", "id,url,text,created_at\n,https://bsky.app/profile/u/post/1,a,2024-05-01\n"),
        ("posts.csv", "post_id,url,text\n1,https://forum.example/1,a\n"),
        ("posts.jsonl", '{"tweetId": "1", "url": "https://twitter.com/u/status/1", "text": "a"}'),
        ("posts.csv", "url,title,text\nhttps://x.com/u/status/1,T,a\n"),
        ("posts.csv", "url,title,text\nhttps://www.reddit.com/r/news/comments/abc12/t/,T,a\n"),
        ("posts.csv", "url,title,text\nhttps://x.com/u/article/1,,a\n"),
    ],
)
def test_a_post_with_no_id_is_rejected_and_not_read_as_an_article(tmp_path, name, content):
    [item] = read_content(tmp_path, content, name)
    assert "`id` is missing" in item.reason


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("articles.csv", "url,title,text\nhttps://x.com/u/article/1,T,B\n"),
        ("articles.jsonl", '{"url": "https://x.com/u/article/1", "title": "T", "text": "B"}'),
    ],
)
def test_a_titled_article_on_a_social_host_is_read(tmp_path, name, content):
    assert read_content(tmp_path, content, name) == [Article("https://x.com/u/article/1", "B", "T")]


def test_a_flag_column_does_not_convert_a_post_to_a_deletion(tmp_path):
    table = "id,text,created_at,delete,hidden\n1,a,2024-05-01,false,later\n2,b,2024-05-01,true,\n,,,3,\n,,,false,\n"
    unflagged, flagged, deletion, no_id = read_content(tmp_path, table)
    assert (unflagged, deletion) == (Post("1", "a", START), Delete("3"))
    assert "`delete` is 'true'" in flagged.reason
    assert "`delete` must be an id" in no_id.reason


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "hide,hide_author,updated_at,hidden,reason\nx:1,,1 May 2024,,\n,x:7,1 May 2024,no,suspended\n"),
        (
            "a.jsonl",
            '{"hide": "x:1", "updated_at": "1 May 2024", "hide_author": null, "hidden": NaN}\n'
            '{"hide_author": "x:7", "updated_at": 1714521600, "hidden": false, "reason": "suspended"}',
        ),
    ],
)
def test_visibility_events_are_read(tmp_path, name, content):
    assert read_content(tmp_path, content, name) == [
        Hide("x:1", updated_at=START),
        HideAuthor("x:7", updated_at=START, hidden=False, reason="suspended"),
    ]


def test_pandas_values_in_a_table_are_accepted(tmp_path):
    table = "id,text,created_at,likes,reposts,replies,updated_at,lang\n1,a,2024-05-01,3.0,inf,<NA>,NaT,nan\n"
    assert read_content(tmp_path, table) == [Post("1", "a", START, likes=3)]


def test_each_unread_file_in_a_directory_is_reported(tmp_path):
    line = msgspec.json.encode(make_post("a"))
    contents = {"a.jsonl": line, "b.csv": b"key,body\n1,a\n", "c.jsonl": line.decode().encode("utf-16"), "d.zst": line}
    for name, content in (contents | {"e.js": b"x = []", "README.md": b"Posts", "._a.jsonl": b"\x00\x05"}).items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "f.jsonl").symlink_to(tmp_path / "absent")
    first, *unread = read_path(tmp_path, Formats(load_mapping(tmp_path)))
    assert first == make_post("a")
    expected_reasons = {
        "b.csv": "header",
        "c.jsonl": "UTF-16",
        "d.zst": "compression",
        "e.js": "extension",
        "f.jsonl": "No such",
    }
    assert [(type(item), Path(item.location).name) for item in unread] == [
        (UnreadFile, name) for name in expected_reasons
    ]
    assert all(
        expected_reason in item.reason for expected_reason, item in zip(expected_reasons.values(), unread, strict=True)
    )


def test_a_linked_directory_is_read_once(tmp_path):
    for name in ("input", "target"):
        (tmp_path / name).mkdir()
    (tmp_path / "target" / "a.jsonl").write_bytes(msgspec.json.encode(make_post("a")))
    (tmp_path / "input" / "link").symlink_to(tmp_path / "target")
    (tmp_path / "target" / "cycle").symlink_to(tmp_path / "input")
    assert list(read_path(tmp_path / "input")) == [make_post("a")]


@pytest.mark.parametrize(
    "text",
    [
        "1/27/2015 11:06 AM",
        "27.01.15 11:06",
        "Jan 27, 2015 12:06 GMT+1",
        "2015/01/27 11:06",
        "1422356760000",
        "20150127T1106",
    ],
)
def test_timestamp_formats_parse_to_the_same_time(text):
    assert Post("a", "", parse_time(text)).created_at == TIME


def test_date_order_resolves_an_ambiguous_date():
    assert [parse_time("01/02/2015", order).month for order in ("dmy", "mdy")] == [2, 1]
    assert parse_time("2015/01/02", "dmy").month == 1
    with pytest.raises(ValueError, match="no month first"):
        parse_time("27/01/2015", "mdy")


@pytest.mark.parametrize("indent", [None, 2])
def test_an_array_is_streamed_in_bounded_memory(tmp_path, indent, monkeypatch):
    monkeypatch.setattr(documents, "CHUNK_BYTES", 1000)
    path = tmp_path / "large.json"
    path.write_text(
        json.dumps(
            [msgspec.to_builtins(make_post(f"p{index}", text="é{[" * 200)) for index in range(3000)], indent=indent
        )
    )
    tracemalloc.start()
    [(count, last)] = deque(enumerate(read_path(path), 1), 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (count, last.id) == (3000, "p2999")
    assert peak < path.stat().st_size / 2


@pytest.mark.parametrize("chunk_size", [7, 10**6])
@pytest.mark.parametrize("is_array", [True, False])
def test_a_malformed_item_of_an_indented_file_is_reported_and_the_rest_is_read(
    tmp_path, chunk_size, is_array, monkeypatch
):
    monkeypatch.setattr(documents, "CHUNK_BYTES", chunk_size)
    values = [msgspec.to_builtins(make_post(name, author="ann")) for name in "abc"]
    text = json.dumps(values, indent=2) if is_array else "\n".join(json.dumps(value, indent=2) for value in values)
    first, invalid, last = read_content(tmp_path, text.replace('"post b"', "post b"), "posts.json")
    assert (first.id, last.id, invalid.location.rpartition(":")[2]) == ("a", "c", "10" if is_array else "9")


ITEM = '{"id":"ID","links":[{"id":"u"},{"id":"v"}],"text":"a, {b}","created_at":1714521600,"author":{"id":"ann"}}'
MALFORMED_ITEMS = {
    "bare word": ITEM.replace('"a, {b}"', "oops"),
    "unescaped quote": ITEM.replace("a, {b}", 'a "b'),
    "missing comma": ITEM.replace('"ID",', '"ID"'),
    "missing opening brace": ITEM[1:],
    "missing closing brace": ITEM[:-1],
    "extra brace": ITEM.replace('"ID"', '{"ID"'),
    "truncated string": '{"id":"ID","text":"a',
    "unclosed array": '{"id":"ID","urls":["a"',
    "invalid byte": ITEM.replace("a, {b}", "\udcff"),
}


@pytest.mark.parametrize("malformed", MALFORMED_ITEMS)
@pytest.mark.parametrize("source", ["file", "line", "record"])
def test_a_malformed_item_of_a_one_line_array_does_not_affect_other_items(tmp_path, malformed, source):
    for bad_index in (0, 150, 299):
        items = [MALFORMED_ITEMS[malformed] if index == bad_index else ITEM for index in range(300)]
        text = "[" + ",".join(item.replace("ID", str(index)) for index, item in enumerate(items)) + "]"
        data = (b'{"delete":"a"}\n' if source == "line" else b"") + text.encode(errors="surrogateescape")
        results = list(read_document(data)) if source == "record" else read_content(tmp_path, data, "posts.json")
        ids = [item.id for item in results if isinstance(item, Post)]
        assert ids == [str(index) for index in range(300) if index != bad_index]
        assert sum(isinstance(item, Unreadable) for item in results) == 1


def test_an_array_that_ends_between_items_is_reported_as_truncated(tmp_path):
    first, error = read_content(tmp_path, f"[{ITEM},", "posts.json")
    assert (first.id, "truncated" in error.reason) == ("ID", True)


def test_random_corruption_of_an_array_affects_only_adjacent_items():
    rng = random.Random(0)
    data = ("[" + ",".join(ITEM.replace("ID", str(index)) for index in range(20)) + "]").encode()
    for _ in range(300):
        index = rng.randrange(1, len(data))
        corrupted = data[:index] + rng.choice([b"", *map(str.encode, '"{}[],:\\x')]) + data[index + 1 :]
        assert sum(isinstance(item, Post) for item in read_document(corrupted)) >= 18, corrupted


@pytest.mark.parametrize("prefix", ['{"a":[1,', '{"a":[{"b":1},', '\n{"a":['])
def test_nested_unclosed_items_are_not_scanned_once_each(prefix, monkeypatch):
    scans, find_value_end = [], documents.find_value_end
    monkeypatch.setattr(documents, "find_value_end", lambda *arguments: scans.append(1) or find_value_end(*arguments))
    assert {type(item) for item in read_document(b"[" + prefix.encode() * 20_000)} <= {Unreadable}
    assert 0 < len(scans) < 1000


@pytest.mark.parametrize("name", ["posts.jsonl", "posts.json"])
@pytest.mark.parametrize("depth", [1000, 1001, 30_000, 2_000_000])
def test_the_nesting_limit_is_1000_levels(tmp_path, name, depth):
    deep = ITEM[:-1] + ',"extra":' + "[" * (depth - 1) + "]" * (depth - 1) + "}"
    _, item, last = read_content(
        tmp_path, f"[{ITEM},{deep},{ITEM}]" if name == "posts.json" else f"{ITEM}\n{deep}\n{ITEM}", name
    )
    assert last.id == "ID"
    assert (item == last) if depth == 1000 else ("more than 1,000 levels" in item.reason)


def test_a_file_of_deeply_nested_arrays_is_rejected(tmp_path):
    [item] = read_content(tmp_path, "[" * 5000 + "]" * 5000, "posts.json")
    assert "more than 1,000 levels" in item.reason


LARGE_LINE_BYTES = 2**19


def repeat_json(value):
    return ",".join([value] * (LARGE_LINE_BYTES // (len(value) + 1)))


def add_extra_field(value):
    return f'{ITEM[:-1]},"extra":{value}}}'


LARGE_LINES = {
    "array of posts": lambda: f"[{repeat_json(ITEM)}]",
    "page of tweets": lambda: f'{{"statuses":[{repeat_json(json.dumps(make_tweet(1)))}]}}',
    "empty objects": lambda: add_extra_field(f"[{repeat_json('{}')}]"),
    "NaN and arrays": lambda: add_extra_field(f"[NaN,{repeat_json('[]')}]"),
    "many keys": lambda: add_extra_field("{" + ",".join(f'"{key}":[]' for key in range(LARGE_LINE_BYTES // 12)) + "}"),
    "many fields": lambda: add_extra_field(json.dumps({key: [[]] * 2**11 for key in range(64)})),
    "wide string": lambda: add_extra_field('"😀' + "a" * LARGE_LINE_BYTES + '"'),
}


@pytest.mark.parametrize("shape", LARGE_LINES)
def test_a_large_line_is_read_in_memory_proportional_to_its_size(tmp_path, shape, monkeypatch):
    # Tracing is slow, so the line and the thresholds are scaled down together.
    monkeypatch.setattr(records, "MAX_EAGER_BYTES", 2**14)
    monkeypatch.setattr(documents, "_WINDOW_SIZES", (2**10, 2**11))
    monkeypatch.setattr(documents, "CHUNK_BYTES", 2**11)
    monkeypatch.setattr(files, "PEEK_BYTES", 2**11)
    data = LARGE_LINES[shape]().encode()
    (tmp_path / "large.jsonl").write_bytes(data)
    for items in (read_path(tmp_path / "large.jsonl"), read_document(data)):
        tracemalloc.start()
        types = set(map(type, islice(items, 100)))
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert types == {Post}
        assert peak_bytes < 3 * len(data)


def test_a_large_record_is_read_like_a_small_one(tmp_path):
    items = [RECORD | {"key": key, "padding": "a" * 2**16} for key in range(2, 50)]
    [*posts, error] = read_document(
        json.dumps({"result": {"items": [*items, RECORD | {"body": {"plain": "a" * 2**22}}]}}).encode(),
        formats=Formats(load_mapping(tmp_path)),
    )
    assert posts == [Post(f"forum:{key}", "hi", START, "forum:1", author=Author("forum:a", 3)) for key in range(2, 50)]
    assert "too large" in error.reason
    [error] = read_document(ITEM.replace('"links":[', '"urls":[' + '"a",' * 2**20).encode())
    assert "$.urls" in error.reason


def test_records_over_the_limits_are_rejected_and_adjacent_records_are_read(tmp_path):
    line = msgspec.json.encode(make_post("a"))
    deep, large = b'{"a":' * 100_000 + b"1" + b"}" * 100_000, b'{"text": "' + b"a" * 2**26 + b'"}'
    items = read_content(tmp_path, b"\n".join([line, deep, large, line]), "posts.jsonl")
    assert items[::3] == [make_post("a")] * 2
    assert ("nested" in items[1].reason, "64 MB" in items[2].reason) == (True, True)


MAPPING = """
prefix = "forum:"
records = "result.items"
time_format = "%d/%m/%Y %H:%M"
time_zone = "Europe/Paris"
[fields]
id = "key"
text = "body.plain"
created_at = "when"
parent_id = "thread[-1]"
author_id = "by.name"
followers = "by.fans"
urls = "links[*].href"
deleted = "state == 'removed'"
"""
RECORD = {
    "key": 2,
    "body": {"plain": "hi"},
    "when": "01/05/2024 02:00",
    "thread": [0, 1],
    "by": {"name": "a", "fans": "3"},
}


def load_mapping(tmp_path, text=MAPPING):
    (tmp_path / "map.toml").write_text(text, "utf-8-sig")
    return Mapping.load(tmp_path / "map.toml")


def test_a_mapping_reads_a_custom_schema_alongside_built_in_formats(tmp_path):
    page = {
        "result": {"items": [RECORD, {"key": 1, "state": "removed"}, RECORD | {"body": None}, RECORD | {"key": 5.5e17}]}
    }
    lines = json.dumps(page) + "\n" + msgspec.json.encode(make_post("native")).decode()
    mapped, deleted, empty, rounded, native = read_content(tmp_path, lines, "in.jsonl", mapping=load_mapping(tmp_path))
    assert mapped == Post("forum:2", "hi", START, "forum:1", author=Author("forum:a", 3))
    assert (deleted, native) == (Delete("forum:1"), make_post("native"))
    assert ("nothing at `body.plain`" in empty.reason, "rounded" in rounded.reason) == (True, True)


@pytest.mark.parametrize(
    ("old", "new", "expected_reason"),
    [
        ("author_id", "author", "did you mean `author_id`"),
        ('text = "body.plain"', "", "a path for `text`"),
        ("body.plain", "body..plain", "body..plain"),
        ("Europe/Paris", "Paris", "Paris"),
        ("%d/%m/%Y %H:%M", "DD/MM/YYYY", "time_format"),
        ("prefix", "prefixes", "prefixes"),
    ],
)
def test_an_invalid_mapping_file_raises_with_the_reason(tmp_path, old, new, expected_reason):
    with pytest.raises(ValueError, match=f"(?s)map.toml: .*{expected_reason}"):
        load_mapping(tmp_path, MAPPING.replace(old, new))


def test_the_published_schema_is_current_and_accepts_only_events():
    schema = json.loads((Path(__file__).parents[3] / "docs" / "events.schema.json").read_text())
    assert schema == build_json_schema()
    is_valid = jsonschema.Draft202012Validator(schema).is_valid
    assert all(is_valid(msgspec.to_builtins(event)) for event in generate_linked_events(0, 30))
    assert not any(map(is_valid, [{"id": "a", "text": "b"}, {"delete": 20}, {"id": 1, "text": "", "created_at": ""}]))
