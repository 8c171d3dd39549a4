import json
from contextlib import closing

from kafka import KafkaAdminClient

from tests.checks import (
    assert_same_badges,
    get_live_badges,
    get_topic_badges,
    get_view_badges,
    run_cli,
    wait_until,
    wait_until_settled,
)
from tests.samples import duplicate_and_shuffle, generate_linked_events, write_events
from threadcred.services.local.stack import start_service
from threadcred.services.runtime.processes import stop_processes
from threadcred.stream.database import connect
from threadcred.stream.producer import Producer


def test_live_equals_offline_when_shuffled_and_sent_twice_through_two_workers(stack, tmp_path):
    servers, events = stack.servers, generate_linked_events(11, 500)
    processes = [start_service(name, servers) for name in ("ingest", "ingest", "scorer")]
    engine = connect(servers.database_url)
    try:
        offline_lines = run_cli("score", write_events(tmp_path / "events.jsonl", events)).stdout.splitlines()
        wait_until(lambda: _count_active_consumers(servers.cluster) == 2)
        shuffled = duplicate_and_shuffle(events, 11)
        with Producer(servers.cluster) as producer:
            for index, event in enumerate(shuffled[:700]):
                producer.send(event)
                if index % 5 == 0:  # many small records, over every partition
                    producer.flush()
        run_cli("produce", write_events(tmp_path / "rest.jsonl", shuffled[700:]), "--home", tmp_path / "home")
        assert wait_until_settled(servers).dead_letters == 0
        assert_same_badges(get_live_badges(engine), map(json.loads, offline_lines))
        assert get_topic_badges(servers) == {badge["id"]: badge for badge in get_view_badges(engine)}
        assert [process.child.poll() for process in processes] == [None] * 3
        for role in ("ingest", "scorer"):
            run_cli("health", role, "--home", tmp_path / "home")
    finally:
        stop_processes(processes)
        engine.dispose()
    assert [process.child.returncode for process in processes] == [0] * 3


def _count_active_consumers(cluster):
    with closing(KafkaAdminClient(**cluster.get_client_options())) as admin:
        group = admin.describe_groups([cluster.consumer_group])[cluster.consumer_group]
    return len(group["members"]) if group["group_state"] == "Stable" else 0
