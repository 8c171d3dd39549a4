"""Stream events while processes are killed, frozen and restarted, then compare the result with a clean pass."""

import json
import random
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain, count, islice
from typing import Any

import click
import httpx2
import psutil
from kafka import KafkaConsumer, TopicPartition
from kafka.errors import KafkaError
from sqlalchemy import text

from benchmarks import data, stacks
from benchmarks.report import print_report
from threadcred.models.scoring.inference import Model
from threadcred.services.badges.routes import MAX_IDS
from threadcred.services.badges.schemas import Badge
from threadcred.services.dashboard.status import read_status
from threadcred.services.local import kafka, postgres
from threadcred.services.local.stack import start_service
from threadcred.services.runtime import heartbeats
from threadcred.services.runtime.processes import LOOPBACK, Process, find_free_port, stop_processes
from threadcred.services.scorer import leases
from threadcred.services.scorer.offline import score_stories
from threadcred.stream.cluster import Cluster
from threadcred.stream.database import connect, run_transaction
from threadcred.stream.events import Delete, Event, Post
from threadcred.stream.graph.memory import build_stories
from threadcred.stream.producer import Producer

BAD_FRACTION, DUPLICATE_FRACTION, DELETED_FRACTION = 0.01, 0.02, 0.005
TOLERANCE = 1e-4
RECOVERY_TIMEOUT_SECONDS = 600
BAD_RECORDS = ('{"id": "bad%d", "text": ', '{"id": "bad%d", "text": "x", "created_at": "never"}', "\xff\xfe bad %d")


class FaultInjector:
    """Injects faults, one per method. Like `threadcred up`, it restarts only the processes that have exited."""

    def __init__(self, bench: stacks.BenchmarkStack, rng: random.Random) -> None:
        self._bench, self._rng, self._servers = bench, rng, bench.stack.servers
        self._postgres, self._kafka = bench.stack.processes
        port = find_free_port()
        self.api = httpx2.Client(base_url=f"http://{LOOPBACK}:{port}", trust_env=False, timeout=30)
        self.services = [start_service(name, self._servers) for name in ("scorer", "scorer", "ingest", "ingest")]
        self.services.append(start_service("api", self._servers, ["--public-only", f"--port={port}"]))
        self.slowest_503 = 0.0
        self._resume_times: dict[int, float] = {}

    def kill_ingest(self) -> None:
        self._kill_and_restart(self._choose_busy_process("ingest"))

    def kill_scorer(self) -> None:
        self._kill_and_restart(self._choose_busy_process("scorer"))

    def freeze_scorer(self) -> None:
        target = self._choose_busy_process("scorer").child
        target.send_signal(signal.SIGSTOP)
        self._resume_times[target.pid] = time.monotonic() + leases.LEASE_DURATION.total_seconds() + 3

    def restart_postgres(self) -> None:
        self._postgres.child.send_signal(signal.SIGQUIT)  # with no checkpoint, so that it must recover as after a crash
        self._postgres.child.wait()
        for _ in range(5):
            started = time.perf_counter()
            self._assert_api_status(503)
            self.slowest_503 = max(self.slowest_503, time.perf_counter() - started)
        self._postgres.start()
        self.wait_until(lambda: postgres.is_accepting_connections(self._servers.database_url))
        self.wait_until(lambda: self.api.get("/v1/buckets/abc").is_success)

    def restart_kafka(self) -> None:
        self._kafka.child.kill()
        self._kafka.child.wait()
        self._assert_api_status(200)
        self._kafka.start()
        self.wait_until(lambda: kafka.is_listening(self._servers.cluster.brokers))

    def add_ingest(self) -> None:
        self.services.append(start_service("ingest", self._servers))

    def remove_ingest(self) -> None:
        self.services.remove(target := self._choose_busy_process("ingest"))
        stop_processes([target])

    def wait_until(self, condition: Callable[[], object], poll_seconds: float = 0.1) -> None:
        deadline = time.monotonic() + RECOVERY_TIMEOUT_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                raise click.ClickException(f"the services did not recover in {RECOVERY_TIMEOUT_SECONDS} seconds")
            for process in self.services:
                if time.monotonic() > self._resume_times.get(process.child.pid, float("inf")):
                    process.child.send_signal(signal.SIGCONT)
                    del self._resume_times[process.child.pid]
                process.restart_if_exited()
            time.sleep(poll_seconds)

    def get_working(self, role: str) -> list[Process]:
        pids = {
            row.details["pid"]
            for row in run_transaction(self._bench.engine, heartbeats.list_recent_workers)
            if row.is_working
        }
        pids -= self._resume_times.keys()
        return [process for process in self.services if process.name == role and process.child.pid in pids]

    def has_frozen_processes(self) -> bool:
        return bool(self._resume_times)

    def _choose_busy_process(self, role: str) -> Process:
        """Return a working process of `role`, preferably while it is using the CPU."""
        self.wait_until(lambda: self.get_working(role))
        target = self._rng.choice(self.get_working(role))
        process, deadline = psutil.Process(target.child.pid), time.monotonic() + 3
        self.wait_until(lambda: process.cpu_percent(0.03) > 30 or time.monotonic() > deadline, 0)
        return target

    def _kill_and_restart(self, target: Process) -> None:
        target.child.kill()
        target.child.wait()
        target.start()

    def _assert_api_status(self, expected_status: int) -> None:
        if (actual_status := self.api.get("/v1/buckets/abc").status_code) != expected_status:
            raise click.ClickException(f"the API answered {actual_status}, not {expected_status}")


@click.command()
@data.posts_option
@click.option("--events", "event_count", default=100_000, show_default=True)
@click.option("--faults", "fault_count", default=35, show_default=True)
@click.option("--seed", default=0, show_default=True)
def chaos(posts: list[Post], event_count: int, fault_count: int, seed: int) -> None:
    """Two ingest workers and two scorers. Each fault comes just after another part of the stream was sent."""
    rng = random.Random(seed)
    events = _generate_events(posts, event_count, rng)
    bad_records = [(rng.choice(BAD_RECORDS) % n).encode("latin-1") for n in range(round(BAD_FRACTION * len(events)))]
    with stacks.run_benchmark_servers() as bench:
        injector, engine = FaultInjector(bench, rng), connect(bench.stack.servers.database_url)
        try:
            offline = {badge.id: badge for badge in score_stories(Model.load(device="cpu"), build_stories(events))}
            injector.wait_until(
                lambda: (
                    len(injector.get_working("scorer") + injector.get_working("ingest") + injector.get_working("api"))
                    == 5
                )
            )
            start_time, batch_size = time.perf_counter(), -(-len(events) // fault_count)
            for index, inject_fault in enumerate(islice(_generate_faults(injector, rng), fault_count)):
                batch = events[index * batch_size : (index + 1) * batch_size]
                bad_batch = bad_records[index::fault_count]
                injector.wait_until(lambda: _try_send(bench.cluster, batch, bad_batch))  # noqa: B023 (it is called at once)
                click.echo(
                    f"{time.perf_counter() - start_time:4.0f} s: {inject_fault.__name__.replace('_', ' ')}", err=True
                )
                inject_fault()
                injector.wait_until(lambda: _has_caught_up(bench, index * batch_size))  # noqa: B023

            def is_drained() -> bool:
                status = read_status(engine, bench.cluster)
                return not (injector.has_frozen_processes() or status.lag or status.pending or status.unsent)

            injector.wait_until(is_drained, 1)
            seconds = time.perf_counter() - start_time
            lost, duplicated = _count_events(bench, events, offline, bad_records)
            served = _fetch_api_badges(injector.api, list(offline)), _read_topic_badges(bench.cluster)
            wrong_count = sum(
                _is_wrong(badges.get(id_), offline.get(id_)) for badges in served for id_ in badges.keys() | offline
            )
            quarantined_count = read_status(engine, bench.cluster).set_aside
        finally:
            stop_processes(injector.services)
    print_report(
        {
            "events": len(events),
            "bad_records": len(bad_records),
            "badges": len(offline),
            "faults": fault_count,
            "seconds": seconds,
        }
        | {"lost": lost, "duplicated": duplicated, "wrong_scores": wrong_count, "set_aside": quarantined_count}
        | {"slowest_503_ms": 1000 * injector.slowest_503}
    )


def _generate_events(posts: Sequence[Post], event_count: int, rng: random.Random) -> list[Event]:
    """Return `event_count` posts, with duplicates and deletions inserted at random positions."""
    originals = list(islice(chain.from_iterable(data.copy_with_suffix(posts, f"r{n}") for n in count()), event_count))
    positioned: list[tuple[float, Event]] = list(enumerate(originals))
    extra: list[Event] = [*rng.sample(originals, round(DUPLICATE_FRACTION * event_count))]
    extra += [Delete(sampled.id) for sampled in rng.sample(originals, round(DELETED_FRACTION * event_count))]
    positioned += [(rng.uniform(0, event_count), sampled) for sampled in extra]
    return [event for _, event in sorted(positioned, key=lambda pair: pair[0])]


def _generate_faults(injector: FaultInjector, rng: random.Random) -> Iterator[Callable[[], None]]:
    faults = [
        injector.kill_ingest,
        injector.kill_scorer,
        injector.freeze_scorer,
        injector.restart_postgres,
        injector.restart_kafka,
    ]
    while True:
        shuffled = rng.sample(faults, len(faults))
        yield from (*shuffled[:1], injector.add_ingest, *shuffled[1:4], injector.remove_ingest, *shuffled[4:])


def _try_send(cluster: Cluster, events: Sequence[Event], bad_records: Sequence[bytes]) -> bool:
    with suppress(KafkaError), Producer(cluster) as producer:
        for index, event in enumerate(events):
            producer.send(event)
            if index % 50 == 0:  # many records, so that a fault can fall between two
                producer.flush()
        for payload in bad_records:
            producer.send_raw(payload)
        producer.flush()
        return True
    return False


def _has_caught_up(bench: stacks.BenchmarkStack, sent_before: int) -> bool:
    """Return whether 90% of `sent_before` events are scored, so that faults are spread over the whole run."""
    query = text("SELECT (SELECT count(*) FROM posts) - (SELECT count(*) FROM changes)")
    return bool(run_transaction(bench.engine, lambda connection: connection.scalar(query)) >= 0.9 * sent_before)


def _count_events(
    bench: stacks.BenchmarkStack, events: Sequence[Event], offline: dict[str, Badge], bad_records: Sequence[bytes]
) -> tuple[int, int]:
    """Return the number of lost events and the number of duplicated events."""

    def fetch_rows(query: str) -> Sequence[Any]:
        return run_transaction(bench.engine, lambda connection: connection.execute(text(query)).all())

    stored = dict(fetch_rows("SELECT id, deleted FROM posts"))
    letter_payloads = [payload for (payload,) in fetch_rows("SELECT payload FROM dead_letters")]
    lost = len({event.id for event in events if isinstance(event, Post)} - stored.keys())
    lost += len(set(bad_records) - set(letter_payloads))
    lost += sum(not stored.get(event.delete) for event in events if isinstance(event, Delete))
    differences = [
        comment_count - offline[id_].comments
        for id_, comment_count in fetch_rows("SELECT id, comments FROM stories")
        if id_ in offline
    ]
    lost -= sum(difference for difference in differences if difference < 0)
    duplicated = max(0, len(letter_payloads) - len(bad_records))
    duplicated += sum(difference for difference in differences if difference > 0)
    return lost, duplicated


def _fetch_api_badges(api: httpx2.Client, ids: Sequence[str]) -> dict[str, Any]:
    responses = (
        api.post("/v1/badges", json={"ids": ids[start : start + MAX_IDS]}) for start in range(0, len(ids), MAX_IDS)
    )
    return {id_: badge for response in responses for id_, badge in response.json()["badges"].items()}


def _read_topic_badges(cluster: Cluster) -> dict[str, Any]:
    latest: dict[str, bytes | None] = {}
    with closing(KafkaConsumer(**cluster.get_client_options(), auto_offset_reset="earliest")) as consumer:
        partitions = [
            TopicPartition(cluster.badges_topic, n) for n in consumer.partitions_for_topic(cluster.badges_topic)
        ]
        consumer.assign(partitions)
        end_offsets = consumer.end_offsets(partitions)
        while any(consumer.position(partition) < end_offsets[partition] for partition in partitions):
            latest |= {record.key.decode(): record.value for record in chain(*consumer.poll(500).values())}
    return {id_: json.loads(value) for id_, value in latest.items() if value}


def _is_wrong(live: dict[str, Any] | None, expected: Badge | None) -> bool:
    if live is None or expected is None:
        return True
    is_within_tolerance = all(
        abs(live[name] - getattr(expected, name)) <= TOLERANCE for name in ("p_false", "p_rumour")
    )
    is_same_level = live["level"] == expected.level or (live["rule"], expected.level) == ("still_rumour", "no_flags")
    return not (is_within_tolerance and is_same_level and live["comments"] == expected.comments)
