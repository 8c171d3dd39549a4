import copy
import json
import random
from collections import Counter
from datetime import datetime, timedelta

import pytest

from tests.payloads import (
    format_time,
    make_batch_result,
    make_mastodon_status,
    make_notice_frame,
    make_post_frame,
    make_post_uri,
    make_profile_frame,
    make_reddit_listing,
    make_reddit_thing,
    make_snowflake,
    make_x_post,
    to_jetstream_v2,
)
from tests.samples import START, duplicate_and_shuffle, make_tweet
from threadcred.stream.events import (
    Author,
    Delete,
    DeleteAuthor,
    Hide,
    HideAuthor,
    Ignored,
    Post,
    RefreshAuthor,
    Unreadable,
)
from threadcred.stream.graph.aliases import canonicalize_ids
from threadcred.stream.graph.memory import build_stories
from threadcred.stream.readers.files import read_path
from threadcred.stream.readers.payloads import read_document


def read_payloads(*payloads):
    return [item for payload in payloads for item in read_document(json.dumps(payload).encode())]


def make_x_id(offset_seconds):
    return f"x:{make_snowflake(offset_seconds)}"


@pytest.mark.parametrize("noun", ["tweet", "post"])
def test_an_x_page_is_joined_to_its_includes_in_both_spellings(noun):
    reply = make_x_post(
        5, "cut…", 0, note_tweet={"text": "a &amp; b", "entities": {"urls": [{"expanded_url": "https://e.org"}]}}
    )
    reply["public_metrics"] = {"retweet_count": 2, "like_count": -1}
    repost = make_x_post(6, "RT", referenced_tweets=[{"type": "retweeted", "id": make_snowflake(0)}])
    user = {"id": "7", "verified": True, "public_metrics": {"followers_count": 2**40, "tweet_count": 9}}
    page = {
        "data": [reply, repost],
        "includes": {"users": [user], "tweets": [make_x_post(0, author="8")]},
        "errors": [{}],
    }
    first, second, root = read_payloads(json.loads(json.dumps(page).replace("tweet", noun)))
    expected = {"author": Author("x:7", 2**40, None, 9, True), "urls": ["https://e.org"], "reposts": 2}
    assert first == Post(make_x_id(5), "a & b", START + timedelta(seconds=5), make_x_id(0), make_x_id(0), **expected)
    assert (second, root.id, root.author, root.anchor_id) == (Ignored("repost"), make_x_id(0), Author("x:8"), None)


def test_malformed_post_in_a_page_becomes_a_separately_readable_dead_letter():
    dead_letter, valid_post = read_payloads({"data": [make_x_post(0, created_at="soon"), make_x_post(1)]})
    assert (valid_post.id, "created_at" in dead_letter.reason) == (make_x_id(1), True)
    assert [post.id for post in read_document(dead_letter.payload.replace(b"soon", format_time().encode()))] == [
        make_x_id(0)
    ]


@pytest.mark.parametrize("seed", range(5))
def test_an_edit_on_x_is_the_same_story_whichever_id_replies_and_deletions_name(seed):
    edit = make_x_post(60, "edited", edit_history_tweet_ids=[make_snowflake(0), make_snowflake(60)])
    events = read_payloads(
        *({"data": post} for post in (make_x_post(0), edit, make_x_post(5, "a", 0), make_x_post(70, "b", 60)))
    )
    [story] = build_stories(duplicate_and_shuffle(events, seed))
    assert (story.root.id, story.root.text, story.root.created_at, story.comments) == (make_x_id(0), "edited", START, 2)
    assert [node.comment.depth for node in story.nodes] == [0, 1, 1]
    assert build_stories(duplicate_and_shuffle([*events, Delete(make_x_id(60))], seed)) == []


def test_quote_and_quoted_post_are_separate_stories():
    quote = make_x_post(9, referenced_tweets=[{"type": "quoted", "id": make_snowflake(0)}])
    events = read_payloads(
        {"data": quote, "includes": {"tweets": [make_x_post(0)]}}, make_tweet(2, quoted_status=make_tweet(1))
    )
    assert [story.comments for story in build_stories(events)] == [0] * 4


def test_x_deletion_and_error_notices_are_read():
    def make_result(id_, created_at, reason="deleted"):
        return {"id": id_, "action": "delete", "created_at": created_at, "reason": reason}

    assert read_payloads({"data": {"delete": {"tweet": {"id": "5"}, "event_at": format_time()}}}) == [Delete("x:5")]
    assert read_payloads({"errors": [{"title": "operational-disconnect"}]}) == [Ignored("errors")]
    assert read_payloads(make_result(make_snowflake(0), format_time())) == [
        Delete(make_x_id(0)),
        DeleteAuthor(make_x_id(0)),
    ]
    assert read_payloads(make_result("1234567", "2013-01-01T00:00:00Z")) == [DeleteAuthor("x:1234567")]
    assert read_payloads(make_result(make_snowflake(0), format_time(), "scrub_geo")) == [Ignored("scrub_geo")]
    assert "a post's or an account's" in read_payloads(make_result("20", "2006-03-21T00:00:00Z"))[0].reason


@pytest.mark.parametrize(
    ("hide", "unhide", "reason"),
    [
        ("user_protect", "user_unprotect", "protected"),
        ("user_suspend", "user_unsuspend", "suspended"),
        ("user_delete", "user_undelete", "deactivated"),
        ("drop", "undrop", "dropped"),
    ],
)
def test_x_reversible_notices_hide_and_unhide_in_both_apis(hide, unhide, reason):
    event_type, v2_key = (Hide, "tweet") if hide == "drop" else (HideAuthor, "user")
    v1_subject = {"status": {"id_str": "5"}} if hide == "drop" else {"id": 5}
    for kind in (hide, unhide):
        v2 = {"data": {kind: {v2_key: {"id": "5"}, "event_at": format_time()}}}
        v1 = {kind: v1_subject | {"timestamp_ms": f"{START.timestamp() * 1000:.0f}"}}
        assert read_payloads(v2, v1) == [event_type("x:5", hidden=kind == hide, reason=reason, updated_at=START)] * 2


def test_content_withheld_by_x_is_hidden():
    fields, countries = {"reason": "withheld", "updated_at": START}, {"withheld_in_countries": ["DE"]}
    notice = {"tweet": {"id": "5"}, "event_at": format_time()}
    assert read_payloads({"data": {"withheld": notice | countries}}) == [Hide("x:5", **fields)]
    assert read_payloads({"data": {"withheld": notice | {"withheld_in_countries": []}}}) == [
        Hide("x:5", hidden=False, **fields)
    ]
    assert read_payloads({"user_withheld": {"user": {"id": 5}, "timestampMs": format_time()}}) == [
        HideAuthor("x:5", **fields)
    ]
    assert read_payloads({"status_withheld": {"id": 5, "user_id": 6} | countries})[0].hide == "x:5"
    for payload in (make_x_post(0, withheld={"country_codes": ["DE"]}), make_tweet(1, **countries)):
        post, hide = read_payloads(payload)
        assert (hide.hide, hide.hidden) == (post.id, True)


@pytest.mark.parametrize("reason", ["protected", "suspended", "deactivated", "bounced"])
def test_x_batch_results_other_than_deletions_hide_without_erasing(reason):
    fields = {"reason": reason, "updated_at": START + timedelta(seconds=9)}
    events = read_payloads(make_batch_result(make_x_post(0), reason) | {"redacted_at": format_time(9)})
    assert events == [Hide(make_x_id(0), **fields), HideAuthor(make_x_id(0), **fields)]


@pytest.mark.parametrize("convert_frame", [dict, to_jetstream_v2])
def test_both_jetstream_versions_are_read(convert_frame):
    card = {"media": {"external": {"uri": "https://e.org/card"}}}
    facets = [{"features": [{"tag": "t"}, {"uri": "https://e.org/link"}]}]
    [post] = read_payloads(
        convert_frame(
            make_post_frame("ann", "k", "hi", make_post_uri("bob", "r"), embed=card, facets=facets, langs=["en-GB"])
        )
    )
    links = {"urls": ["https://e.org/link", "https://e.org/card"], "lang": "en-gb"}
    assert post == Post(
        make_post_uri("ann", "k"),
        "hi",
        START,
        make_post_uri("bob", "r"),
        make_post_uri("bob", "r"),
        Author("did:plc:ann"),
        **links,
    )
    assert read_payloads(convert_frame(make_post_frame("ann", "k"))) == [Delete(make_post_uri("ann", "k"))]


@pytest.mark.parametrize(
    ("client_time", "offset_seconds"),
    [("2099-01-01T00:00:00Z", 10), ("2024-05-01T02:00:03.0000000+02:00", 3), ("soon", 10), (None, 10)],
)
def test_a_bluesky_post_is_no_later_than_its_arrival(client_time, offset_seconds):
    assert read_payloads(make_post_frame("ann", "k", "hi", offset_seconds=10, createdAt=client_time))[
        0
    ].created_at == START + timedelta(seconds=offset_seconds)


def test_a_bluesky_post_cannot_reply_to_another_platforms():
    assert "reply.root.uri" in read_payloads(make_post_frame("ann", "k", "hi", "x:20"))[0].reason


@pytest.mark.parametrize("convert_frame", [dict, to_jetstream_v2])
def test_only_a_deleted_bluesky_account_is_erased_and_other_states_are_reversible(convert_frame):
    def read_account(**fields):
        return read_payloads(convert_frame(make_notice_frame("ann", "account", **fields)))

    assert read_account(active=False, status="deleted") == [DeleteAuthor("did:plc:ann")]
    for state in ("takendown", "suspended", "deactivated"):
        assert read_account(active=False, status=state) == [
            HideAuthor("did:plc:ann", reason="inactive", updated_at=START)
        ]
    assert read_account(active=True) == [HideAuthor("did:plc:ann", hidden=False, reason="inactive", updated_at=START)]


@pytest.mark.parametrize("convert_frame", [dict, to_jetstream_v2])
def test_a_bluesky_profile_sets_and_clears_its_opt_out(convert_frame):
    deletion = make_profile_frame("ann")
    deletion["commit"] = {"operation": "delete", "collection": "app.bsky.actor.profile", "rkey": "self"}
    frames = [
        make_profile_frame("ann", "bot", "!no-unauthenticated"),
        make_profile_frame("ann", "bot"),
        make_profile_frame("ann"),
    ]
    expected = [
        HideAuthor("did:plc:ann", hidden=hidden, reason="no-unauthenticated", updated_at=START)
        for hidden in (True, False, False, False)
    ]
    assert read_payloads(*map(convert_frame, [*frames, deletion])) == expected
    view = {"uri": make_post_uri("ann", "k"), "record": {"text": "hi"}, "indexedAt": format_time()}
    assert read_payloads(view | {"author": {"labels": [{"val": "!no-unauthenticated"}]}}) == [
        *read_payloads(view),
        expected[0],
    ]


def test_identity_and_sync_events_request_a_lookup():
    identity = make_notice_frame("ann", "identity", handle="New.example")
    assert read_payloads(identity, to_jetstream_v2(identity)) == [RefreshAuthor("did:plc:ann", "new.example")] * 2
    assert read_payloads(to_jetstream_v2(make_notice_frame("ann", "sync"))) == [
        RefreshAuthor("did:plc:ann", posts=True)
    ]


def test_a_mastodon_status_becomes_plain_text():
    html = (
        '<p><a class="u-url mention" href="https://m.example/@bob">@<span>bob</span></a> 1 &lt; 2<br>&quot;so&quot;</p>'
        '<p><a href="https://e.org/a"><span class="invisible">https://</span>e.org/a</a><script>x()</script></p>'
    )
    [post] = read_payloads(
        {
            "stream": ["public"],
            "event": "update",
            "payload": json.dumps(make_mastodon_status(1, html, spoiler_text="CW")),
        }
    )
    assert (post.text, post.urls) == ('CW\n\n@bob 1 < 2\n"so"\n\nhttps://e.org/a', ["https://e.org/a"])
    assert "tags" in read_payloads(make_mastodon_status(1, "<b>" * 10**5))[0].reason


def test_mastodon_local_ids_resolve_to_the_correct_status():
    events = read_payloads(
        make_mastodon_status(1),
        make_mastodon_status(2, reply_to=1),
        make_mastodon_status(3, reply_to=2),
        make_mastodon_status(9, reblog=make_mastodon_status(1)),
    )
    [story] = build_stories(events[::-1])
    assert (story.root.id, story.comments) == (make_mastodon_status(1)["uri"], 2)
    assert [post.parent_id for post in canonicalize_ids(events[:3])] == [
        None,
        make_mastodon_status(1)["uri"],
        make_mastodon_status(2)["uri"],
    ]
    assert build_stories(events + read_payloads({"stream": ["public"], "event": "delete", "payload": "1"})) == []
    assert read_payloads(make_mastodon_status(1, url=make_mastodon_status(2)["url"].replace("far", "other")))[
        0
    ].aliases == ["mastodon:1"]


@pytest.mark.parametrize("visibility", ["unlisted", "private", "direct"])
def test_a_status_that_is_not_public_is_never_kept(visibility):
    hidden = make_mastodon_status(1, visibility=visibility, created_at="unreadable")
    assert read_payloads(hidden, make_mastodon_status(2, reblog=hidden)) == [Ignored("not public")] * 2


def test_reddit_thread_is_read():
    links = {"link_id": "t3_r", "parent_id": "t1_a"}
    nested_replies = make_reddit_listing(
        make_reddit_thing("b", body="[deleted]", author="[deleted]", **links), {"kind": "more", "data": {}}
    )
    reply = make_reddit_thing(
        "a", body="&gt; so", author="[deleted]", link_id="t3_r", parent_id="t3_r", edited=True, replies=nested_replies
    )
    root = make_reddit_thing(
        "r", "t3", title="Title", selftext="", url="https://e.org/?a&amp;b", edited=START.timestamp() + 5
    )
    first, second, *rest = read_payloads([make_reddit_listing(root), make_reddit_listing(reply)])
    assert (first.id, first.text, first.urls) == ("reddit:t3_r", "Title", ["https://e.org/?a&b"])
    assert first.updated_at == START + timedelta(seconds=5)
    assert second == Post("reddit:t1_a", "> so", START, "reddit:t3_r", "reddit:t3_r")
    assert rest == [Delete("reddit:t1_b"), Ignored("more")]
    assert read_payloads(root["data"]) == [first]


def test_native_events_may_contain_platform_keys():
    extras = {"kind": "post", "account": "a", "event": "flood", "posts": 3, "data": {}, "meta": {}, "did": 1, "user": 1}
    for key, value in extras.items():
        assert read_payloads({"id": "1", "text": "hi", "created_at": format_time(), key: value}) == [
            Post("1", "hi", START)
        ]


def test_invalid_value_at_any_position_in_a_payload_never_raises():
    samples = [
        {"data": [make_x_post(1, reply_to=0)], "includes": {"users": [{"id": "7"}], "tweets": [make_x_post(0)]}},
        {"id": make_snowflake(0), "action": "delete", "created_at": format_time()},
        make_post_frame("ann", "k", "hi", make_post_uri("bob", "r")),
        to_jetstream_v2(make_post_frame("ann", "k", "hi")),
        make_profile_frame("ann", "!no-unauthenticated"),
        make_notice_frame("ann", "account", active=False),
        make_notice_frame("ann", "identity", handle="ann.example"),
        {"data": {"drop": {"tweet": {"id": "5"}, "event_at": format_time()}}},
        {"user_protect": {"id": 5, "timestamp_ms": "1"}},
        make_mastodon_status(2, reply_to=1),
        make_reddit_listing(
            make_reddit_thing("a", body="b", replies=make_reddit_listing(make_reddit_thing("c", body="d")))
        ),
        make_tweet(2, quoted_status=make_tweet(1)),
    ]
    invalid_values = [
        None,
        "",
        "\x00\ud800",
        -1,
        2**70,
        1e308,
        True,
        [],
        [None],
        {},
        {"id": {}},
        "0001-01-01T00:00:00+09:00",
    ]
    rng, type_counts = random.Random(0), Counter()
    for _ in range(4000):
        container = payload = copy.deepcopy(rng.choice(samples))
        while True:
            key = rng.choice(list(container) if isinstance(container, dict) else range(len(container)))
            if not isinstance(container[key], dict | list) or rng.random() < 0.3:
                break
            container = container[key]
        container[key] = rng.choice(invalid_values)
        type_counts.update(map(type, read_payloads(payload)))
    assert type_counts.keys() <= {Post, Delete, DeleteAuthor, Hide, HideAuthor, RefreshAuthor, Ignored, Unreadable}
    assert min(type_counts[Post], type_counts[Unreadable]) > 500


def iter_objects(value):
    if isinstance(value, str) and value.startswith('{"id"'):
        value = json.loads(value)
    if isinstance(value, dict):
        yield value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from iter_objects(child)


def get_expected_fields(raw):
    """Return a public post's id, text, author, parent and time, derived without the readers. None if it is not one."""
    if raw.get("commit", {}).get("collection") == "app.bsky.feed.post" and (record := raw["commit"].get("record")):
        time = min(datetime.fromisoformat(record["createdAt"]).timestamp(), raw["time_us"] / 1e6)
        parent = record.get("reply", {}).get("parent", {}).get("uri")
        return f"at://{raw['did']}/app.bsky.feed.post/{raw['commit']['rkey']}", record["text"], raw["did"], parent, time
    if raw.get("visibility") == "public":
        parent = raw["in_reply_to_id"] and f"mastodon:{raw['in_reply_to_id']}"
        author = raw["account"].get("uri", raw["account"]["url"])
        return raw["uri"], None, author, parent, datetime.fromisoformat(raw["created_at"]).timestamp()
    if "created_utc" in raw and raw.get("body") != "[deleted]":
        author = None if raw["author"] == "[deleted]" else f"reddit:{raw['author']}"
        text = raw["body"] if "body" in raw else f"{raw['title']}\n{raw['selftext']}".strip()
        return (
            f"reddit:{raw['name']}",
            text,
            author,
            raw.get("parent_id") and f"reddit:{raw['parent_id']}",
            raw["created_utc"],
        )
    if "in_reply_to_status_id" in raw and "retweeted_status" not in raw:
        body, parent = raw.get("extended_tweet", raw), raw["in_reply_to_status_id"]
        time = datetime.strptime(raw["created_at"], "%a %b %d %H:%M:%S %z %Y").timestamp()
        return (
            f"x:{raw['id']}",
            body.get("full_text") or body["text"],
            f"x:{raw['user']['id']}",
            parent and f"x:{parent}",
            time,
        )
    references = {reference["type"]: f"x:{reference['id']}" for reference in raw.get("referenced_tweets", ())}
    if "conversation_id" in raw and "retweeted" not in references:
        first = raw.get("edit_history_tweet_ids", [raw["id"]])[0]
        time = datetime.fromisoformat(raw["created_at"]).timestamp() if first == raw["id"] else None
        return f"x:{first}", raw["text"], f"x:{raw['author_id']}", references.get("replied_to"), time
    return None


def test_every_public_post_of_the_captured_feeds_is_read(outside_data):
    files = [file for file in sorted((outside_data / "wire").rglob("*.json*")) if "lexicon" not in file.name]
    error_locations, checked_count = [], 0
    for file in files:
        items = list(read_path(file))
        error_locations += [item.location for item in items if isinstance(item, Unreadable)]
        posts = [item for item in items if isinstance(item, Post)]
        lines = file.read_text().splitlines() if file.suffix == ".jsonl" else [file.read_text()]
        values = [json.loads(line) for line in lines if line.rstrip().endswith(("}", "]"))]
        expected = list(filter(None, map(get_expected_fields, iter_objects(values))))
        assert {post.id for post in posts} == {fields[0] for fields in expected}, file
        for id_, text, author, parent, time in expected:
            unescaped_text = text and text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
            assert any(
                (post.id, post.author and post.author.id, post.parent_id) == (id_, author, parent)
                and unescaped_text in (None, post.text)
                and (time is None or abs(post.created_at.timestamp() - time) < 1e-3)
                for post in posts
            ), (file, id_)
        checked_count += len(expected)
    assert checked_count > 750
    assert error_locations == [f"{outside_data}/wire/x_v2/streaming_output_with_error.jsonl:8"]
