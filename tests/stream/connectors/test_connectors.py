import asyncio
import json
import signal
import subprocess
import time
import uuid
from contextlib import closing, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import permutations
from types import SimpleNamespace
from unittest.mock import Mock

import httpx2
import pytest
from aiohttp import ClientResponseError, web
from kafka.errors import KafkaTimeoutError

from tests.checks import COMMAND, get_broker_flags
from tests.payloads import (
    format_time,
    make_batch_result,
    make_notice_frame,
    make_post_frame,
    make_post_uri,
    make_profile_frame,
    make_snowflake,
    make_x_post,
    to_jetstream_v2,
)
from tests.samples import START, make_post
from tests.stream.connectors.fake_servers import FakeBluesky, FakeX, serve_app
from threadcred.services.runtime.processes import find_free_port
from threadcred.stream.connectors import bluesky, runner, x, x_batches, x_rules
from threadcred.stream.connectors.exporter import Exporter
from threadcred.stream.connectors.rate_limiting import RateLimiter
from threadcred.stream.connectors.state import State
from threadcred.stream.connectors.thread_tracking import BUFFER_TTL_SECONDS, ThreadFollower
from threadcred.stream.connectors.watch import Watch
from threadcred.stream.connectors.x_budget import Budget
from threadcred.stream.connectors.x_gaps import GapQueue
from threadcred.stream.errors import InputError
from threadcred.stream.events import Delete, DeleteAuthor, Hide, HideAuthor, Post, RefreshAuthor, Unreadable
from threadcred.stream.producer import Producer
from threadcred.stream.readers.files import read_path
from threadcred.stream.readers.payloads import read_document
from threadcred.stream.topics import TopicReader

FLOOD_WATCH = Watch.from_terms(["Flood"], [], [], [])
REAL_SLEEP = asyncio.sleep


@pytest.fixture
def cluster(shared_servers):
    """A cluster that uses one new topic for all events."""
    name = uuid.uuid4().hex
    return replace(shared_servers.cluster, tweets_topic=name, comments_topic=name, articles_topic=name)


@pytest.fixture
def sleep_durations(monkeypatch):
    """The durations passed to `asyncio.sleep`. Each sleep is shortened by a factor of at least 100."""
    durations = []
    monkeypatch.setattr(
        asyncio, "sleep", lambda seconds: durations.append(seconds) or REAL_SLEEP(min(seconds / 100, 0.2))
    )
    return durations


def read_sent_items(cluster):
    with closing(TopicReader(cluster)) as reader:
        batches = [
            batch
            for partition, offsets in reader.get_offset_ranges().items()
            for batch, _ in reader.read(partition, offsets)
        ]
    return [item for batch in batches for record in batch for item in read_document(record.value)]


def read_sent_ids(cluster):
    return {item.id for item in read_sent_items(cluster) if isinstance(item, Post)}


def read_sent_events(cluster, event_type):
    return [item for item in read_sent_items(cluster) if isinstance(item, event_type)]


def create_follower(state, watch=FLOOD_WATCH):
    """Return a follower, and the list that receives its events instead of Kafka."""
    events = []
    producer = SimpleNamespace(send=events.append, send_unreadable=events.append)
    return ThreadFollower(state, producer, watch, keep_all=not watch), events


def run_feed_until(service, make_feed, cluster, state_file, condition, timeout=240):
    """Run a feed against `service` until `condition()` is true. Fails if that takes over `timeout` seconds."""

    async def main():
        async with serve_app(service.create_app) as url:
            task = asyncio.create_task(runner.run_feed(make_feed(url), lambda: cluster, state_file))
            deadline = time.monotonic() + timeout
            while (
                not (is_met := await asyncio.to_thread(condition)) and not task.done() and time.monotonic() < deadline
            ):
                await REAL_SLEEP(0.1)
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
            assert is_met, f"the condition was not met within {timeout} s"

    asyncio.run(main())


def create_jetstream_feed(watch, path="/subscribe"):
    return lambda url: partial(bluesky.open_feed, url + path, url, watch)


def test_watch_matches_whole_words_tags_accounts_and_domains():
    watch = Watch.from_terms(["Red  Cross", "c++"], ["#Flood"], ["@ann"], ["https://www.E.org/news"])
    texts = {
        "the RED\ncross": True,
        "C++!": True,
        "#flood.": True,
        "flood": False,
        "#floods": False,
        "bred cross": False,
    }
    assert {text: watch.matches(make_post("a", text=text)) for text in texts} == texts
    links = {"http://m.e.org/a": True, "https://a.e.org": True, "https://note.org": False, "https://e.org.uk": False}
    assert {link: watch.matches(make_post("a", urls=[link])) for link in links} == links
    assert watch.matches(make_post("a", author="ann"))
    with pytest.raises(InputError, match="once for each"):
        Watch.from_terms([], ["a,b"], [], [])


@pytest.mark.parametrize(
    ("convert_frame", "path"), [(dict, "/subscribe"), (to_jetstream_v2, "/xrpc/network.bsky.jetstream.subscribeEvents")]
)
def test_bluesky_keeps_watched_roots_with_their_replies_and_fetches_old_ones(
    cluster, tmp_path, sleep_durations, convert_frame, path
):
    root, old_root, unwatched_root = (
        make_post_uri("ann", "r"),
        make_post_uri("old", "r"),
        make_post_uri("old", "unwatched"),
    )
    frames = [
        make_post_frame("early", "k", "before its root", root),
        make_post_frame("ann", "r", "A FLOOD"),
        make_post_frame("bob", "k", "oh", root),
    ]
    frames += [
        make_post_frame("cy", "r", "lunch"),
        make_post_frame("cy", "k", "flood", make_post_uri("cy", "r")),
        make_post_frame("cy", "r"),
        make_post_frame("desk", "r", "hi"),
    ]
    frames += [
        make_post_frame(f"u{index}", key, "so", root_uri)
        for index in range(3)
        for key, root_uri in (("a", old_root), ("b", unwatched_root))
    ]
    frames += [make_post_frame("few", f"k{index}", "so", make_post_uri("old", "quiet")) for index in range(5)] + [
        make_post_frame("bob", "k", offset_seconds=60)
    ]
    service = FakeBluesky(map(convert_frame, frames))
    service.handles = {"did:plc:desk": "desk.example"}
    for id_, text in ((old_root, "the flood"), (unwatched_root, "tea")):
        service.posts[id_] = {
            "uri": id_,
            "record": {"text": text, "createdAt": format_time()},
            "indexedAt": format_time(),
        }
    expected = {
        root,
        make_post_uri("early", "k"),
        make_post_uri("bob", "k"),
        make_post_uri("desk", "r"),
        old_root,
        *(make_post_uri(f"u{index}", "a") for index in range(3)),
    }

    watch = replace(FLOOD_WATCH, accounts=("desk.example",))
    run_feed_until(
        service,
        create_jetstream_feed(watch, path),
        cluster,
        tmp_path / "state",
        lambda: read_sent_ids(cluster) >= expected,
    )
    assert read_sent_ids(cluster) == expected
    assert {item.delete for item in read_sent_items(cluster) if isinstance(item, Delete)} == {make_post_uri("bob", "k")}
    fetched_uris = [id_ for query in service.get_queries("getPosts") for id_ in query.getall("uris")]
    assert sorted(fetched_uris) == [old_root, unwatched_root]

    # After a restart, it resumes from its cursor and follows the same threads.
    service.requests.clear()
    service.frames = [convert_frame(make_post_frame("late", "k", "so", root, offset_seconds=70))]
    run_feed_until(
        service,
        create_jetstream_feed(watch, path),
        cluster,
        tmp_path / "state",
        lambda: make_post_uri("late", "k") in read_sent_ids(cluster),
    )
    assert int(service.get_queries(path)[0]["cursor"]) == frames[-1]["time_us"] - 5 * 10**6


@pytest.mark.parametrize("time_offset", [-(10**9), 10**9])
def test_frame_with_an_imported_time_keeps_the_cursor_in_range(cluster, tmp_path, sleep_durations, time_offset):
    frames = [make_post_frame("ann", "a", "flood"), make_post_frame("ann", "b", "flood", offset_seconds=time_offset)]
    service = FakeBluesky(frames)
    run_feed_until(
        service,
        create_jetstream_feed(FLOOD_WATCH),
        cluster,
        tmp_path / "state",
        lambda: len(service.get_queries("/subscribe")) > 1,
    )
    assert frames[0]["time_us"] - 5 * 10**6 <= int(service.get_queries("/subscribe")[1]["cursor"]) < time.time() * 10**6


def test_cursor_does_not_advance_past_unacknowledged_events(cluster, tmp_path, sleep_durations, monkeypatch):
    service, flush = (
        FakeBluesky([make_post_frame("ann", f"k{index}", "flood", offset_seconds=100 * index) for index in range(3)]),
        Producer.flush,
    )

    def fail_once(producer):
        if any(producer._buffers.values()):
            monkeypatch.setattr(Producer, "flush", flush)
            raise KafkaTimeoutError

    monkeypatch.setattr(Producer, "flush", fail_once)
    run_feed_until(
        service,
        create_jetstream_feed(FLOOD_WATCH),
        cluster,
        tmp_path / "state",
        lambda: len(read_sent_ids(cluster)) == 3,
    )
    assert runner.KAFKA_RETRY_SECONDS in sleep_durations


def test_backoff_follows_the_documented_delays_and_rate_limit_reset(cluster, tmp_path, sleep_durations):
    service = FakeBluesky([make_post_frame("ann", "k", "flood")])
    exhausted_headers = {"RateLimit-Remaining": "0", "RateLimit-Reset": str(int(time.time()) + 5000)}
    service.error_responses["/subscribe"] = [web.Response(status=code) for code in (503, 503, 503, 429)]
    service.error_responses["/subscribe"].append(web.Response(status=429, headers=exhausted_headers))
    run_feed_until(
        service, create_jetstream_feed(FLOOD_WATCH), cluster, tmp_path / "state", lambda: read_sent_ids(cluster)
    )
    assert [wait for wait in sleep_durations if wait >= 5][:5] == [5, 10, 20, 480, pytest.approx(5000, abs=60)]


def test_buffered_replies_expire_are_counted_and_can_be_deleted(cluster, tmp_path):
    now = [0.0]
    with closing(State(tmp_path / "state")) as state, Producer(cluster) as producer:
        follower = ThreadFollower(state, producer, FLOOD_WATCH, keep_all=False, now=lambda: now[0])
        follower.process_items(
            [make_post("a", "lost"), make_post("b", "r", text="secret", author="ann"), make_post("c", "r"), Delete("c")]
        )
        follower.save_checkpoint()
        follower.process_items([DeleteAuthor("ann"), make_post("r", text="flood")])
        now[0] += BUFFER_TTL_SECONDS + 1
        follower.save_checkpoint()
        with pytest.raises(InputError, match="of its own"):
            State(tmp_path / "state")
    assert (+follower.counts, read_sent_ids(cluster)) == ({"posts": 1, "expired": 1}, {"r"})
    assert not any(b"secret" in file.read_bytes() for file in tmp_path.iterdir())


def test_reply_cost_is_constant_with_thousands_buffered_under_a_missing_root(cluster, tmp_path):
    with closing(State(tmp_path / "state")) as state, Producer(cluster) as producer:
        follower, steps = ThreadFollower(state, producer, FLOOD_WATCH, keep_all=False), []
        state.execute("SELECT 1").connection.set_progress_handler(lambda: steps.append(None), 100)

        def count_steps(first, count):
            steps.clear()
            follower.process_items(
                make_post(f"c{index}", "lost", author="bot") for index in range(first, first + count)
            )
            return len(steps)

        _, early, _, late = count_steps(0, 300), count_steps(300, 100), count_steps(400, 2000), count_steps(2400, 100)
        assert 0 < late <= 1.2 * early
        follower.process_items([make_post("a", "lost", author="ann")])
        assert follower.get_missing_roots(1) == []
        follower.process_items([make_post("b", "lost", author="bob")])
        assert follower.get_missing_roots(1) == ["lost"]


@pytest.mark.parametrize(
    ("convert_frame", "path"), [(dict, "/subscribe"), (to_jetstream_v2, "/xrpc/network.bsky.jetstream.subscribeEvents")]
)
def test_watch_forwards_state_changes_only_for_related_accounts(
    cluster, tmp_path, sleep_durations, convert_frame, path
):
    root = make_post_uri("ann", "r")
    frames = [make_profile_frame(account, "!no-unauthenticated") for account in ("bob", "other")]
    frames += [make_post_frame("bob", "k", "oh", root), make_post_frame("ann", "r", "flood")]
    for account in ("other", "ann"):
        frames += [
            make_notice_frame(account, "account", offset_seconds, active=offset_seconds == 2)
            for offset_seconds in (1, 2)
        ]
        frames += [make_notice_frame(account, "identity", 3), make_notice_frame(account, "sync", 3)]
    frames += [
        make_notice_frame("other", "identity", 4, handle="ann.example"),
        make_post_frame("ann", "last", "flood", offset_seconds=4),
    ]
    service = FakeBluesky(map(convert_frame, frames))
    run_feed_until(
        service,
        create_jetstream_feed(FLOOD_WATCH, path),
        cluster,
        tmp_path / "state",
        lambda: make_post_uri("ann", "last") in read_sent_ids(cluster),
    )
    assert {(event.hide_author, event.reason, event.hidden) for event in read_sent_events(cluster, HideAuthor)} == {
        ("did:plc:bob", "no-unauthenticated", True),
        ("did:plc:ann", "inactive", True),
        ("did:plc:ann", "inactive", False),
    }
    assert {
        (event.refresh_author, event.handle, event.posts) for event in read_sent_events(cluster, RefreshAuthor)
    } == {
        ("did:plc:ann", None, False),
        ("did:plc:ann", None, True),
        ("did:plc:other", "ann.example", False),
    }
    assert read_sent_events(cluster, Unreadable) == []


@pytest.mark.parametrize("watch", [FLOOD_WATCH, Watch()])
@pytest.mark.parametrize("is_hidden", [False, True])
def test_an_authors_final_visibility_does_not_depend_on_order(tmp_path, watch, is_hidden):
    items = [make_post("root", text="flood"), make_post("reply", "root", author="ann")]
    items += [HideAuthor("ann", hidden=not is_hidden, updated_at=START)]
    items += [HideAuthor("ann", hidden=is_hidden, updated_at=START + timedelta(seconds=1))]
    with closing(State(tmp_path / "state")) as state:
        for order in permutations(items):
            follower, events = create_follower(state, watch)
            follower.process_items([*order, HideAuthor("unrelated", hidden=False, updated_at=START)])
            changes = sorted((event.updated_at, event.hidden) for event in events if isinstance(event, HideAuthor))
            assert (bool(changes) and changes[-1][1], "unrelated" in repr(events)) == (is_hidden, False)
            state.discard_changes()


def test_a_frame_over_4_mib_is_read_or_becomes_a_dead_letter(cluster, tmp_path, sleep_durations):
    frames = [make_post_frame("ann", f"k{size}", "flood", padding="x" * size * 2**20) for size in (5, 9, 0)]
    run_feed_until(
        FakeBluesky(frames),
        create_jetstream_feed(FLOOD_WATCH),
        cluster,
        tmp_path / "state",
        lambda: len(read_sent_ids(cluster)) == 2,
    )
    assert read_sent_ids(cluster) == {make_post_uri("ann", "k5"), make_post_uri("ann", "k0")}
    assert "too large" in read_sent_events(cluster, Unreadable)[0].reason


@pytest.mark.parametrize("honors_size_limit", [True, False])
def test_frames_too_large_to_buffer_are_counted_and_skipped(
    cluster, tmp_path, sleep_durations, monkeypatch, honors_size_limit
):
    monkeypatch.setattr(bluesky, "MAX_FRAME_BYTES", 10_000)
    frames = [
        make_post_frame("ann", f"k{offset_seconds}", "flood", offset_seconds=offset_seconds)
        for offset_seconds in range(0, 80, 10)
    ]
    expected = {make_post_uri("ann", post_frame["commit"]["rkey"]) for post_frame in frames}
    for offset_seconds in (50, 0):
        large_frame = make_post_frame("ann", "large", "flood" * 4000, offset_seconds=offset_seconds)
        frames.insert(offset_seconds // 10 + 1, large_frame | {"time_us": large_frame["time_us"] + 3000})
    service = FakeBluesky(frames)
    service.honors_size_limit = honors_size_limit
    run_feed_until(
        service,
        create_jetstream_feed(FLOOD_WATCH),
        cluster,
        tmp_path / "state",
        lambda: read_sent_ids(cluster) == expected,
    )
    assert (
        len(
            [
                dead_letter
                for dead_letter in read_sent_events(cluster, Unreadable)
                if dead_letter.reason.startswith("Skipped")
            ]
        )
        == 2
    )


@pytest.mark.parametrize("has_notice", [False, True])
def test_cursor_before_the_server_window_is_reported_as_a_loss(cluster, tmp_path, sleep_durations, caplog, has_notice):
    service = FakeBluesky([make_post_frame("ann", "a", "flood")])
    run_feed_until(
        service,
        create_jetstream_feed(FLOOD_WATCH),
        cluster,
        tmp_path / "state",
        lambda: len(service.get_queries("/subscribe")) > 2,
    )
    assert read_sent_events(cluster, Unreadable) == []
    service.frames = [make_post_frame("ann", "b", "flood", offset_seconds=1 if has_notice else 3 * 86400)]
    service.frames[:0] = [{"$type": "message", "payload": {"$type": "#info", "name": "OutdatedCursor"}}] * has_notice
    run_feed_until(
        service,
        create_jetstream_feed(FLOOD_WATCH),
        cluster,
        tmp_path / "state",
        lambda: len(read_sent_ids(cluster)) == 2,
    )
    reason = read_sent_events(cluster, Unreadable)[0].reason
    assert ("no longer has its events from 2024-05-01" in reason, reason in caplog.text) == (True, True)
    assert RefreshAuthor("did:plc:ann", posts=True) in read_sent_items(cluster)
    with closing(State(tmp_path / "state")) as state:
        assert state.get_value("counts")["gaps"] > 0


def encode_lines(*payloads):
    return b"".join(json.dumps(payload).encode() + b"\r\n" for payload in payloads)


def test_x_follows_threads_fills_gaps_and_applies_deletions(cluster, tmp_path, sleep_durations, monkeypatch):
    monkeypatch.setattr(x_batches, "COMPLIANCE_SECONDS", 0)
    service, root = FakeX(), make_x_post(0, "a flood")
    old_replies = [{"data": make_x_post(20 + index, "flood?", 10, author=f"{index}")} for index in range(3)]
    included = {"data": make_x_post(31, "flood!", 30), "includes": {"tweets": [make_x_post(30, "tea")]}}
    service.stream_bodies = [
        encode_lines({"data": root}, *old_replies, included) + encode_lines({"data": make_x_post(40, "flood")})[:50]
    ]
    service.archive = [
        make_x_post(1, "oh", 0),
        make_x_post(2, "no", 0),
        make_x_post(10, "an old flood"),
        make_x_post(40, "flood"),
    ]
    service.batch_results = [make_batch_result(root, "deleted")]
    expected = {f"x:{make_snowflake(offset_seconds)}" for offset_seconds in (0, 1, 2, 10, 20, 21, 22, 30, 31, 40)}
    threads = " OR ".join(f"conversation_id:{make_snowflake(offset_seconds)}" for offset_seconds in (0, 10, 40))
    rules = {"somebody else's", '("flood" OR from:99) -is:retweet', threads}

    def is_complete():
        has_rules = {rule["value"] for rule in list(service.rules.values())} == rules
        return (
            has_rules and read_sent_ids(cluster) >= expected and Delete(f"x:{root['id']}") in read_sent_items(cluster)
        )

    watch = replace(FLOOD_WATCH, accounts=("desk",))
    run_feed_until(
        service, lambda url: partial(x.open_feed, url, "token", watch), cluster, tmp_path / "state", is_complete
    )
    assert ({type(item) for item in read_sent_items(cluster)}, read_sent_ids(cluster)) == ({Post, Delete}, expected)
    assert {18, 9, 2} <= set(sleep_durations)  # between connections, changes of rules, and searches


def create_x_feed(**options):
    return lambda url: partial(x.open_feed, url, "token", FLOOD_WATCH, **options)


def test_post_is_unhidden_when_the_x_compliance_job_no_longer_lists_it(cluster, tmp_path, sleep_durations, monkeypatch):
    monkeypatch.setattr(x_batches, "COMPLIANCE_SECONDS", 0)
    service, posts = FakeX(), [make_x_post(offset_seconds, "tea") for offset_seconds in range(3)]
    withheld = make_x_post(3, "tea", withheld={"country_codes": ["DE"]})
    service.stream_bodies = [b"x" * 9 * 2**20 + b"\r\n" + encode_lines({"data": [*posts, withheld]})]

    def run_until_hidden(expected):
        def get_hidden():
            events = sorted(read_sent_events(cluster, Hide), key=lambda event: event.updated_at)
            states = {(event.hide, event.reason): event.hidden for event in events}
            return {key for key, hidden in states.items() if hidden}

        keys = {
            (f"x:{make_snowflake(offset_seconds)}", reason)
            for offset_seconds, reason in (expected | {3: "withheld"}).items()
        }
        run_feed_until(service, create_x_feed(), cluster, tmp_path / "state", lambda: get_hidden() == keys)

    service.batch_results = [make_batch_result(payload, "protected") for payload in posts]
    run_until_hidden(dict.fromkeys(range(3), "protected"))
    assert read_sent_events(cluster, Delete) == []
    # The rest of the long line is a second dead letter, and the order across partitions is undefined.
    assert any("too long" in dead_letter.reason for dead_letter in read_sent_events(cluster, Unreadable))
    service.batch_results = [make_batch_result(posts[0], "suspended"), make_batch_result(posts[1], "deleted")]
    run_until_hidden({0: "suspended", 1: "protected"})
    assert read_sent_events(cluster, Delete) == [Delete(f"x:{make_snowflake(1)}")]


def test_x_stops_reading_at_the_daily_limit_but_applies_deletions(
    cluster, tmp_path, sleep_durations, monkeypatch, caplog
):
    now = [time.time()]
    monkeypatch.setattr(x, "Budget", partial(Budget, now=lambda: now[0]))
    monkeypatch.setattr(x_batches, "COMPLIANCE_SECONDS", 0)
    service, posts = FakeX(), [make_x_post(offset_seconds, "flood") for offset_seconds in range(6)]
    repost = make_x_post(9, "RT", referenced_tweets=[{"type": "retweeted", "id": posts[0]["id"]}])
    frames = [{"data": repost, "includes": {"tweets": [posts[0]]}}, *({"data": payload} for payload in posts)]
    service.stream_bodies = [encode_lines(*frames)]
    arguments = service, create_x_feed(daily_limit=4), cluster, tmp_path / "state"
    run_feed_until(*arguments, lambda: "daily limit of 4 posts" in caplog.text)
    assert read_sent_ids(cluster) == {f"x:{make_snowflake(offset_seconds)}" for offset_seconds in range(3)}

    service.requests.clear()
    service.archive, service.batch_results = posts, [make_batch_result(posts[0], "deleted")]
    run_feed_until(*arguments, lambda: read_sent_events(cluster, Delete))
    assert [service.get_queries(path) for path in ("/stream", "/recent", "/tweets")] == [[], [], []]

    # On the next day, search recovers what was missed, and counts towards the limit too.
    now[0] += 86400
    service.archive = [make_x_post(offset_seconds, "flood") for offset_seconds in range(3, 20)]
    caplog.clear()
    run_feed_until(*arguments, lambda: "daily limit" in caplog.text)
    assert read_sent_ids(cluster) == {f"x:{make_snowflake(offset_seconds)}" for offset_seconds in range(7)}


def test_billed_posts_stay_counted_when_kafka_fails(tmp_path):
    with closing(State(tmp_path / "state")) as state, suppress(KafkaTimeoutError):
        budget = Budget(state, 5, now=lambda: 0)
        with budget.save_on_exit():
            budget.record_posts(["1", "2"])
            state.set_value("cursor", 1)
            raise KafkaTimeoutError
    with closing(State(tmp_path / "state")) as state:
        assert (Budget(state, 5, now=lambda: 0).get_remaining(), state.get_value("cursor")) == (3, None)


def test_a_refused_search_keeps_its_gap(cluster, tmp_path, sleep_durations):
    service = FakeX()
    service.archive = [make_x_post(0, "flood")]
    service.error_responses["/2/tweets/search/recent"] = [web.Response(status=code) for code in (403, 402, 400)]
    service.error_responses["/2/tweets/search/recent"].append(web.json_response({"errors": [{"title": "Unavailable"}]}))
    service.stream_bodies = [b""] * 50  # no new gap is added without a cursor
    with closing(State(tmp_path / "state")) as state:
        state.set_value("gaps", [['"flood"', time.time() - 3600, None]])  # as release 0.1.0 wrote it
        state.commit_changes()
    run_feed_until(service, create_x_feed(), cluster, tmp_path / "state", lambda: read_sent_ids(cluster))
    assert {60, 120} <= set(sleep_durations)


def test_a_gap_is_searched_to_its_end_or_reported_as_lost(tmp_path):
    now, requests = [START.timestamp()], []

    async def search(parameters):
        requests.append((parameters.get("start_time"), parameters.get("end_time")))
        return {"meta": {}}

    def search_all_after(seconds):
        now[0] += seconds
        requests.clear()
        while asyncio.run(gaps.search_next(search, 10)):
            pass
        return requests

    with closing(State(tmp_path / "state")) as state:
        follower, dead_letters = create_follower(state)
        gaps = GapQueue(follower, now=lambda: now[0])
        gaps.add_gaps(["flood"], now[0] - 600)
        assert search_all_after(0) == [(format_time(-600), None)]
        assert (search_all_after(100), dead_letters) == (
            [(format_time(-90), format_time(60))],
            [],
        )  # once its last posts are indexed
        gaps.add_gaps(["flood"], now[0] - 8 * 86400)
        assert search_all_after(100) == [(None, format_time(160))]
        gaps.add_gaps(["flood"], 0)
        assert search_all_after(8 * 86400) == []
    assert (follower.counts["gaps"], ["may be lost" in dead_letter.reason for dead_letter in dead_letters]) == (
        2,
        [True, True],
    )


def test_invalid_token_stops_the_connector_with_the_cause(cluster, tmp_path, sleep_durations):
    with pytest.raises(InputError, match=r"401.*Unauthorized"):
        run_feed_until(
            FakeX(), lambda url: partial(x.open_feed, url, "wrong", FLOOD_WATCH), cluster, tmp_path / "state", bool
        )


def test_rules_for_max_threads_fit_x_limits_and_change_incrementally():
    rules, threads = set(), []
    for iteration in range(150):
        threads = [*threads, *(make_snowflake(100 * iteration + index) for index in range(100))][-x_rules.MAX_THREADS :]
        previous_rules, rules = rules, x_rules.plan_rules(FLOOD_WATCH, set(threads), rules)
        assert len(rules - previous_rules) <= 7
    assert x_rules.extract_thread_ids(rules) >= set(threads)
    assert (len(rules) < 1000, max(map(len, rules)) <= 1024) == (True, True)


def test_the_command_replays_captured_bluesky_frames_and_stops_cleanly(cluster, tmp_path, outside_data):
    file = outside_data / "wire" / "bluesky_jetstream" / "v1_window.jsonl"
    expected = {item.id for item in read_path(file) if isinstance(item, Post)}

    async def main():
        async with serve_app(FakeBluesky(map(json.loads, file.read_text().splitlines())).create_app) as url:
            topics = [f"--{name}-topic={cluster.tweets_topic}" for name in ("tweets", "comments")]
            flags = [f"--url={url}/subscribe", f"--bluesky-api={url}", f"--state={tmp_path}/s", *topics]
            with subprocess.Popen([*COMMAND, "connect", "bluesky", *get_broker_flags(cluster), *flags]) as process:
                while process.poll() is None and await asyncio.to_thread(read_sent_ids, cluster) != expected:
                    await REAL_SLEEP(0.2)
                process.send_signal(signal.SIGTERM)
                return await asyncio.to_thread(process.wait)

    assert (asyncio.run(main()), len(read_sent_ids(cluster))) == (0, 17)


def test_captured_x_frames_are_sent_except_the_truncated_one(cluster, tmp_path, sleep_durations, outside_data):
    file, service = outside_data / "wire" / "x_v2" / "streaming_output_with_error.jsonl", FakeX()
    service.stream_bodies = [file.read_bytes().rstrip()]
    expected = [item for item in read_path(file) if isinstance(item, Post)]
    run_feed_until(
        service, create_x_feed(), cluster, tmp_path / "state", lambda: len(read_sent_items(cluster)) >= len(expected)
    )
    assert sorted(read_sent_items(cluster), key=repr) == sorted(expected, key=repr)


def test_metrics_endpoint_requires_the_token():
    async def scrape_metrics():
        exporter = Exporter("127.0.0.1", find_free_port(), "secret")
        async with exporter.serve_metrics(), httpx2.AsyncClient(trust_env=False) as client:
            url = f"http://127.0.0.1:{exporter.port}/metrics"
            return [
                await client.get(url, headers={"Authorization": f"Bearer {token}"}) for token in ("guess", "secret")
            ]

    rejected_response, accepted_response = asyncio.run(scrape_metrics())
    assert (rejected_response.status_code, "threadcred_produced_records_total" in accepted_response.text) == (401, True)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (TimeoutError(), [0.25 * count for count in range(1, 65)] + [16, 16]),
        (ClientResponseError(None, (), status=503), [5, 10, 20, 40, 80, 160, 320, 320]),
        (ClientResponseError(None, (), status=429), [60, 120, 240, 480, 960, 960]),
        (ClientResponseError(None, (), status=408, headers={"retry-after": "15"}), [15, 15, 20]),
    ],
)
def test_backoff_grows_to_its_documented_maximum(sleep_durations, error, expected):
    errors = [error] * len(expected)

    async def fail_then_succeed():
        if errors:
            raise errors.pop()
        return "result"

    assert asyncio.run(RateLimiter("test", 0).call_with_retries(fail_then_succeed)) == "result"
    assert list(filter(None, sleep_durations)) == expected


def test_kafka_error_on_the_first_connection_is_not_retried(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "Producer", Mock(side_effect=[KafkaTimeoutError]))
    with pytest.raises(KafkaTimeoutError):
        asyncio.run(runner.run_feed(None, lambda: None, tmp_path / "state"))


def test_run_feed_until_fails_if_the_condition_is_not_met(cluster, tmp_path):
    with pytest.raises(AssertionError, match="not met"):
        run_feed_until(FakeBluesky(), create_jetstream_feed(FLOOD_WATCH), cluster, tmp_path / "state", bool, timeout=0)


def test_fake_x_rejects_wrong_tokens_ids_and_paths():
    service, post_id = FakeX(), make_snowflake(0)
    service.archive = [make_x_post(0)]

    async def send_request(path, token="token"):
        async with serve_app(service.create_app) as url, httpx2.AsyncClient(trust_env=False) as client:
            return await client.get(url + path, headers={"Authorization": f"Bearer {token}"})

    for path, valid_value, invalid_value in (
        ("/2/tweets?ids=", post_id, f"x:{post_id}"),
        ("/2/tweets/search/recent?query=", f"conversation_id:{post_id}", f"conversation_id:x:{post_id}"),
        ("/2/users/by?usernames=", "desk", "other"),
    ):
        assert len(asyncio.run(send_request(path + valid_value)).json()["data"]) == 1
        assert asyncio.run(send_request(path + invalid_value)).json()["data"] == []
        assert asyncio.run(send_request(path + valid_value, "wrong")).status_code == 401
    with pytest.raises(AssertionError, match="no route"):
        service.get_queries("/misspelled")
