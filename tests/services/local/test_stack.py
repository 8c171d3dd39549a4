import json
import stat
from contextlib import closing, suppress

import psutil
import psycopg
import pytest

from tests.checks import get_broker_flags, run_cli, wait_until, wait_until_settled
from tests.samples import make_thread, write_events
from tests.services.local_stack import run_stack
from threadcred.services.local import home as homes


def filter_alive(processes):
    running_processes = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            running_processes += [process] if process.status() != psutil.STATUS_ZOMBIE else []
    return running_processes


def get_listening_addresses(processes):
    addresses = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            addresses |= {
                connection.laddr for connection in process.net_connections() if connection.status == psutil.CONN_LISTEN
            }
    return addresses


def test_a_stack_restarts_killed_processes_stops_cleanly_and_keeps_its_data(tmp_path, shared_servers):
    """The stack runs alongside the other test servers, in a directory that only its owner can access."""
    home = tmp_path / "a home, née 100%"
    events = make_thread("r", 6)

    def produce_events(batch):
        run_cli("--home", home, "produce", write_events(tmp_path / "events.jsonl", batch))

    with run_stack("up", home) as stack:
        addresses = get_listening_addresses(stack.get_descendants())
        assert (len(addresses), {address.ip for address in addresses}) == (4, {"127.0.0.1"})
        assert stat.S_IMODE((home / "servers.json").stat().st_mode) == 0o600
        with pytest.raises(psycopg.OperationalError, match="password"):
            psycopg.connect(homes.find_servers(home).database_url, password="guess")
        assert "already running" in run_cli("up", "--home", home, check=False).stderr
        produce_events(events[:4])
        wait_until(lambda: (stack.get_badge("r") or {}).get("comments") == 3)

        original_children = psutil.Process(stack.process.pid).children()
        assert len(original_children) == 6
        for child in original_children:
            child.kill()
        wait_until(
            lambda: (
                get_listening_addresses(stack.get_descendants()) == addresses and not filter_alive(original_children)
            )
        )
        produce_events(events[4:6])
        wait_until_settled(homes.find_servers(home))
        assert stack.get_badge("r")["comments"] == 5
        descendants = stack.get_descendants()
    assert stack.process.returncode == 0
    assert not filter_alive(descendants)
    assert "no stack is running" in run_cli("status", "--home", home, check=False).stderr

    with run_stack("up", home) as stack:
        produce_events(events[6:])
        wait_until(lambda: stack.get_badge("r")["comments"] == 6)
        status = json.loads(run_cli("status", "--json", "--home", home).stdout)
        assert status.items() >= {"stories": 1, "comments": 6, "users": 7, "lag": 0, "pending": 0}.items()
        descendants = stack.get_descendants()
        with closing(psycopg.connect(homes.find_servers(home).database_url)) as blocker:
            blocker.execute("LOCK posts IN SHARE MODE")  # so that ingest is inside a batch when Postgres stops
            produce_events(make_thread("s", 1))
            wait_until(lambda: blocker.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone())
            stack.process.kill()
            wait_until(lambda: not filter_alive(descendants))


def test_a_service_that_fails_to_start_stops_the_stack_and_reports_the_cause(tmp_path, empty_database, shared_servers):
    (tmp_path / "model").write_text("not a model")
    flags = ["--database-url", empty_database, *get_broker_flags(shared_servers.cluster), "--port", "0"]
    result = run_cli("up", "--home", tmp_path / "home", "--model", tmp_path / "model", *flags, check=False)
    assert result.returncode == 1
    assert "is not a ThreadCred model file" in result.stderr
    assert not (tmp_path / "home" / "postgres").exists()
    assert not (tmp_path / "home" / "kafka").exists()
