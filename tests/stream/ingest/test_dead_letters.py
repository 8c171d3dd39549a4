import json

import msgspec
import pytest

from tests.checks import query_scalar
from tests.payloads import make_mastodon_status, make_post_frame, make_post_uri, make_reddit_thing, make_x_post
from tests.samples import make_post, make_tweet
from tests.services.cli.test_cli import invoke_cli
from tests.stream.readers.test_files import MAPPING, RECORD
from threadcred.stream.cluster import Cluster
from threadcred.stream.events import Delete, DeleteAuthor
from threadcred.stream.ingest.store import RecordStore
from threadcred.stream.records import Record

COUNT_UNERASED = "SELECT count(*) FROM dead_letters WHERE payload IS NOT NULL"


def store_payloads(engine, *payloads):
    start = query_scalar(engine, "SELECT coalesce(max(stored_to), 0) FROM offsets")
    values = (payload if isinstance(payload, bytes) else msgspec.json.encode(payload) for payload in payloads)
    RecordStore(engine, Cluster("")).store_records([Record("comments", 0, *pair) for pair in enumerate(values, start)])


@pytest.mark.parametrize("deletion_first", [True, False])
@pytest.mark.parametrize(
    ("unreadable", "deletion"),
    [
        ({"id": "p", "text": "secret"}, Delete("p")),
        (b'{"id": "p", "author": {"id": "ann"}, "text": "secret and cut', DeleteAuthor("ann")),
        (make_tweet(12, "secret", created_at="soon"), Delete("x:12")),
        ({"data": make_x_post(0, "secret", author="44", created_at="soon")}, DeleteAuthor("x:44")),
        (make_post_frame("ann", "k", "secret", langs=7), Delete(make_post_uri("ann", "k"))),
        (
            json.dumps({"event": "update", "payload": json.dumps(make_mastodon_status(3, "secret"))}).encode()[:-9],
            Delete("mastodon:3"),
        ),
        (make_reddit_thing("a", body="secret", created_utc="soon"), DeleteAuthor("reddit:ann")),
    ],
)
def test_a_deletion_erases_dead_letters_and_survives_a_replay(engine, unreadable, deletion, deletion_first):
    reply = {"id": "other", "parent_id": "p", "text": "not theirs"}
    for payload in [deletion] * deletion_first + [reply, unreadable] + [deletion] * (not deletion_first) + [unreadable]:
        store_payloads(engine, payload)
    assert query_scalar(engine, "SELECT count(*) FROM dead_letters") == 2
    assert b"secret" not in query_scalar(engine, "SELECT string_agg(payload, '') FROM dead_letters")
    assert query_scalar(engine, COUNT_UNERASED) == 1


def test_dead_letters_are_listed_retried_after_a_fix_and_dropped(engine, empty_database, tmp_path):
    def invoke_dead_letters(*arguments):
        return invoke_cli("dead-letters", *arguments, "--database-url", empty_database)

    store_payloads(engine, make_post("forum:1"), *(RECORD | {"key": n} for n in range(2, 152)), b"\x1b[2J\xff")
    listed = [json.loads(line) for line in invoke_dead_letters("list", "--json").stdout.splitlines()]
    assert (len({row["id"] for row in listed}), "mapping file" in invoke_dead_letters("list").stdout) == (151, True)
    [binary_id] = (row["id"] for row in listed if row["offset"] == 151)
    assert "\\x1b[2J" in invoke_dead_letters("list", binary_id).stdout

    assert invoke_dead_letters("retry").stdout == "Read 0; still unreadable: 151.\n"
    (tmp_path / "map.toml").write_text(MAPPING)
    assert invoke_dead_letters("retry", "--map", tmp_path / "map.toml").stdout == "Read 150; still unreadable: 1.\n"
    assert query_scalar(engine, "SELECT comments FROM stories WHERE id = 'forum:1'") == 150

    assert (invoke_dead_letters("drop").exit_code, query_scalar(engine, COUNT_UNERASED)) == (2, 1)
    assert (invoke_dead_letters("drop", binary_id).stdout, query_scalar(engine, COUNT_UNERASED)) == ("Dropped 1.\n", 0)
