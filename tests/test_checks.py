"""The shared helpers in tests/checks.py must fail on a wrong value, or every test that uses them passes vacuously."""

import json
import subprocess
from contextlib import closing
from dataclasses import replace

import pytest
from kafka import KafkaProducer

from tests import checks
from tests.services.api.test_api import publish_badge
from threadcred.services.dashboard.status import Status
from threadcred.services.local.home import Servers
from threadcred.services.runtime.heartbeats import get_working_roles
from threadcred.stream.cluster import Cluster
from threadcred.stream.topics import create_topics

SENTENCES = [{"index": 0, "text": "First."}, {"index": 1, "text": "Second."}]
REPLIES = [{"id": "a", "text": "Source?"}, {"id": "b", "text": "Fake."}]
BADGE = {
    "id": "story",
    "level": "no_flags",
    "reason": None,
    "rule": "nothing_found",
    "p_false": 0.1,
    "p_rumour": 0.4,
    "comments": 4,
    "evidence": {"sentences": SENTENCES, "replies": REPLIES},
    "reliability": 0.9,
    "model": "gcal-1",
}
HYSTERESIS_BADGE = BADGE | {
    "level": "unconfirmed",
    "rule": "still_rumour",
    "reliability": 0.7,
    "evidence": {"sentences": SENTENCES[::-1], "replies": REPLIES[::-1]},
}
LEVEL_INDEPENDENT_ERRORS = [
    {"p_false": 0.1002},
    {"p_rumour": 0.3998},
    {"p_rumour": float("nan")},
    {"comments": 5},
    {"model": "gcal-2"},
    {"reason": "no_factual_claim"},
]
IDLE_STATUS = Status(*[0] * len(Status._fields))


def test_assert_same_badges_accepts_rounding_error_and_hysteresis():
    checks.assert_same_badges([BADGE | {"p_false": 0.10005, "p_rumour": 0.39995}], [BADGE])
    checks.assert_same_badges([HYSTERESIS_BADGE], [BADGE])


@pytest.mark.parametrize(
    "wrong_fields",
    [
        *LEVEL_INDEPENDENT_ERRORS,
        {"level": "unconfirmed"},
        {"rule": "rumour"},
        {"rule": "still_rumour"},
        {"reliability": 0.8},
        {"reliability": None},
        {"evidence": None},
        {"evidence": {"sentences": SENTENCES[::-1], "replies": REPLIES}},
        {"evidence": {"sentences": SENTENCES, "replies": REPLIES[::-1]}},
        {"evidence": {"sentences": SENTENCES, "replies": REPLIES[:1]}},
        {"evidence": {"sentences": SENTENCES, "replies": [REPLIES[0], {"id": "b", "text": "Edited."}]}},
    ],
)
def test_assert_same_badges_rejects_a_wrong_field(wrong_fields):
    [field] = wrong_fields
    with pytest.raises(AssertionError, match=field):
        checks.assert_same_badges([BADGE | wrong_fields], [BADGE])


@pytest.mark.parametrize("wrong_fields", LEVEL_INDEPENDENT_ERRORS)
def test_hysteresis_does_not_excuse_a_field_that_is_independent_of_the_level(wrong_fields):
    [field] = wrong_fields
    with pytest.raises(AssertionError, match=field):
        checks.assert_same_badges([HYSTERESIS_BADGE | wrong_fields], [BADGE])


@pytest.mark.parametrize(
    ("live_rule", "live_level", "offline_level"),
    [
        ("still_rumour", "likely_false", "no_flags"),
        ("still_rumour", "unconfirmed", "likely_false"),
        ("still_rumour", "unconfirmed", "unrated"),
        ("still_rumour", "no_flags", "unconfirmed"),
        ("rumour", "unconfirmed", "no_flags"),
    ],
)
def test_assert_same_badges_rejects_any_other_level_difference(live_rule, live_level, offline_level):
    live = BADGE | {"rule": live_rule, "level": live_level}
    with pytest.raises(AssertionError, match="level"):
        checks.assert_same_badges([live], [live | {"level": offline_level}])


@pytest.mark.parametrize(("live_ids", "offline_ids"), [("", ""), ("a", "ab"), ("ab", "a"), ("a", "b")])
def test_assert_same_badges_rejects_missing_extra_or_no_badges(live_ids, offline_ids):
    with pytest.raises(AssertionError):
        checks.assert_same_badges(*([BADGE | {"id": id_} for id_ in ids] for ids in (live_ids, offline_ids)))


def test_polling_returns_the_first_truthy_result_or_times_out():
    results = iter([None, 0, "ready", "too late"])
    assert checks.wait_until(lambda: next(results)) == "ready"
    with pytest.raises(AssertionError, match="still false"):
        checks.wait_until(lambda: False, timeout_seconds=0)


@pytest.mark.parametrize(
    ("counter", "scored", "is_settled"),
    [
        ("stories", True, True),
        ("lag", True, False),
        ("pending", True, False),
        ("unsent", True, False),
        ("lag", False, False),
        ("pending", False, True),
        ("unsent", False, True),
    ],
)
def test_a_pipeline_with_a_backlog_is_not_settled(monkeypatch, counter, scored, is_settled):
    status, poll = IDLE_STATUS._replace(**{counter: 1}), checks.wait_until
    monkeypatch.setattr(checks, "read_status", lambda *_: status)
    monkeypatch.setattr(checks, "wait_until", lambda condition: poll(condition, timeout_seconds=0))
    servers = Servers("postgresql://", Cluster(""))  # never connected to
    if is_settled:
        assert checks.wait_until_settled(servers, scored=scored) == status
    else:
        with pytest.raises(AssertionError, match="still false"):
            checks.wait_until_settled(servers, scored=scored)


def test_a_failed_command_fails_the_test_unless_check_is_false():
    with pytest.raises(AssertionError, match="No such command"):
        checks.run_cli("no-such-command")
    assert checks.run_cli("no-such-command", check=False).returncode == 2


def test_broker_flags_hold_the_address_and_credentials():
    cluster = Cluster("127.0.0.1:1", kafka_protocol="SASL_PLAINTEXT", kafka_username="ann", kafka_password="secret")
    assert checks.get_broker_flags(cluster) == [
        "--brokers=127.0.0.1:1",
        "--kafka-protocol=SASL_PLAINTEXT",
        "--kafka-username=ann",
        "--kafka-password=secret",
    ]


def test_database_helpers_return_the_latest_committed_state(engine):
    assert checks.get_live_badges(engine) == checks.get_view_badges(engine) == []
    publish_badge(engine)
    assert checks.query_scalar(engine, "UPDATE badges SET comments = :count RETURNING comments", count=7) == 7
    for badges in (checks.get_live_badges(engine), checks.get_view_badges(engine)):
        assert [(badge["id"], badge["comments"]) for badge in badges] == [("x:20", 7)]


def test_only_the_given_roles_are_kept_alive(engine):
    checks.keep_workers_alive(engine, "scorer")
    with engine.connect() as connection:
        assert get_working_roles(connection) == {"scorer"}
    assert checks.query_scalar(engine, "SELECT beat_at > now() + interval '30 minutes' FROM workers")


def test_the_badges_topic_is_read_as_if_compacted(shared_servers, tmp_path):
    cluster = replace(shared_servers.cluster, badges_topic=f"{tmp_path.name}-badges")
    create_topics(cluster)
    records = [("kept", {"comments": 1}), ("deleted", {"comments": 1}), ("kept", {"comments": 2}), ("deleted", None)]
    with closing(KafkaProducer(**cluster.get_client_options())) as producer:
        for id_, badge in records:
            producer.send(cluster.badges_topic, key=id_.encode(), value=badge and json.dumps(badge).encode()).get(60)
    assert checks.get_topic_badges(shared_servers._replace(cluster=cluster)) == {"kept": {"comments": 2}}


def test_a_kcat_error_fails_the_test(shared_servers):
    with pytest.raises(subprocess.CalledProcessError):
        checks.run_kcat(shared_servers, "-C", "-t", "no-such-topic", "-e")
