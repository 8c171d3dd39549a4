"""Assertions, queries and polling helpers that several test modules share."""

import json
import shutil
import subprocess
import sys
import tempfile
import time

import pytest
from sqlalchemy import text

from threadcred.services.badges import store
from threadcred.services.badges.schemas import Badge
from threadcred.services.dashboard.status import read_status
from threadcred.services.runtime import programs
from threadcred.services.runtime.heartbeats import Heartbeat
from threadcred.stream.database import connect

COMMAND = [sys.executable, "-P", "-m", "threadcred.services.cli"]


def run_cli(*arguments, check=True):
    result = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)
    assert not check or result.returncode == 0, result.stderr
    return result


def find_kcat():
    return shutil.which("kcat") or programs.install_conda_packages("kafkacat") / "bin" / "kcat"


def run_kcat(servers, *arguments, **options):
    """Run kcat, a Kafka client that shares no code with ThreadCred, against `servers`. Returns its output."""
    with tempfile.NamedTemporaryFile("w") as config_file:
        print(servers.cluster.format_librdkafka_properties(), file=config_file, flush=True)
        return subprocess.check_output([find_kcat(), "-F", config_file.name, *arguments], text=True, **options)


def get_broker_flags(cluster):
    """Return the flags that connect a command to the local stack's `cluster`."""
    names = ("brokers", "kafka_protocol", "kafka_username", "kafka_password")
    return [f"--{name.replace('_', '-')}={getattr(cluster, name)}" for name in names]


def wait_until(condition, timeout_seconds=120):
    """Poll `condition` and return its first truthy result. The timeout only ends a test that has already failed."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition was still false after {timeout_seconds} seconds."
        time.sleep(0.2)
    return result


def wait_until_settled(servers, *, scored=True):
    """Wait until every record sent so far is stored and, if `scored`, scored and published. Returns the status."""
    engine = connect(servers.database_url)

    def get_settled_status():
        status = read_status(engine, servers.cluster)
        return status.lag == 0 and not (scored and (status.pending or status.unsent)) and status

    try:
        return wait_until(get_settled_status)
    finally:
        engine.dispose()


def query_scalar(engine, query, **parameters):
    with engine.begin() as connection:
        return connection.scalar(text(query), parameters)


def keep_workers_alive(engine, *roles):
    """Register a worker for each of `roles`, and postdate all heartbeats so that none expires during a slow test."""
    for role in roles:
        Heartbeat(engine, role).send_if_due()
    query_scalar(engine, "UPDATE workers SET beat_at = now() + interval '1 hour' RETURNING 1")


def get_live_badges(engine):
    with engine.connect() as connection:
        return [Badge(**row).model_dump(mode="json") for row in connection.execute(store.badges.select()).mappings()]


def get_view_badges(engine):
    return query_scalar(engine, "SELECT coalesce(json_agg(badge), '[]') FROM story_badges badge")


def get_topic_badges(servers):
    """Return the badges by story id, as the badges topic would hold them after compaction."""
    lines = run_kcat(servers, "-C", "-t", servers.cluster.badges_topic, "-e", "-q", "-f", "%k\t%s\n").splitlines()
    return {id_: json.loads(value) for id_, value in dict(line.split("\t") for line in lines).items() if value}


def assert_same_badges(live, offline):
    """Assert that incremental scoring (`live`) produced the same badges as scoring from scratch (`offline`).

    The only difference allowed is hysteresis: the rule `still_rumour` keeps a live badge `unconfirmed` where the
    offline one is `no_flags`. The level determines the rule, reliability and evidence, so those then differ too.
    """
    live, offline = ({badge["id"]: badge for badge in badges} for badges in (live, offline))
    assert offline
    assert live.keys() == offline.keys()
    for id_, expected in offline.items():
        actual = live[id_]
        for field in ("p_false", "p_rumour"):
            assert actual[field] == pytest.approx(expected[field], abs=1e-4), (id_, field)
        exact_fields = ["comments", "model", "reason"]
        if (actual["rule"], actual["level"], expected["level"]) != ("still_rumour", "unconfirmed", "no_flags"):
            exact_fields += ["level", "rule", "reliability", "evidence"]
        for field in exact_fields:
            assert actual[field] == expected[field], (id_, field, actual[field], expected[field])
