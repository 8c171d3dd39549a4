from contextlib import closing

import pytest
from kafka import KafkaAdminClient, KafkaProducer
from kafka.admin import ConfigResource
from kafka.errors import KafkaError

from tests.checks import get_topic_badges, get_view_badges, query_scalar, run_kcat
from tests.samples import make_post, make_thread
from tests.services.scorer.test_worker import drain_scorer
from threadcred.services.badges import outbox
from threadcred.services.scorer.worker import Scorer
from threadcred.stream.events import Delete
from threadcred.stream.ingest.store import store_events


def test_every_change_and_withdrawal_reaches_the_compacted_topic(stack, engine, model, monkeypatch):
    servers, scorer = stack.servers, Scorer(engine, model)
    relay = outbox.Relay(engine, servers.cluster)
    monkeypatch.setattr(outbox, "BATCH_SIZE", 2)

    def store_and_score(*events):
        store_events(engine, events)
        drain_scorer(scorer)

    def send_and_count_records():
        while relay.step(producer):
            pass
        assert get_topic_badges(servers) == {badge["id"]: badge for badge in get_view_badges(engine)}
        return len(run_kcat(servers, "-C", "-t", "badges", "-e", "-q", "-f", "%k\n").split())

    with closing(KafkaProducer(**servers.cluster.get_client_options())) as producer:
        store_and_score(*(event for name in "abcde" for event in make_thread(name, 3)))
        size_limited_producer = KafkaProducer(**servers.cluster.get_client_options(), max_request_size=10)
        with closing(size_limited_producer), pytest.raises(KafkaError):
            relay.step(size_limited_producer)
        assert send_and_count_records() == 5

        store_and_score(make_post("a-1", "a", offset_seconds=1, author="a-user1", likes=99))
        assert (query_scalar(engine, "SELECT likes FROM posts WHERE id = 'a-1'"), send_and_count_records()) == (99, 5)

        original_send = producer.send

        def delete_story_then_send(*record):
            monkeypatch.setattr(producer, "send", original_send)
            store_and_score(Delete("b"))
            return original_send(*record)

        store_and_score(make_post("new", "b"))
        monkeypatch.setattr(producer, "send", delete_story_then_send)
        assert (send_and_count_records(), "b" in get_topic_badges(servers)) == (7, False)
    with closing(KafkaAdminClient(**servers.cluster.get_client_options())) as admin:
        assert "compact" in str(admin.describe_configs([ConfigResource("TOPIC", "badges", ["cleanup.policy"])]))
