"""Real Postgres and Kafka servers, with durable commits, and ThreadCred's services, for benchmarks."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import psutil
from sqlalchemy import Engine, text

from threadcred.services.accounts import store as accounts
from threadcred.services.local.stack import Stack, run_servers, run_services, start_service
from threadcred.services.runtime.heartbeats import get_working_roles
from threadcred.services.runtime.processes import Process, find_free_port, stop_processes
from threadcred.stream.cluster import Cluster
from threadcred.stream.database import connect
from threadcred.stream.events import Event
from threadcred.stream.ingest import ledger
from threadcred.stream.producer import Producer
from threadcred.stream.topics import TopicReader

POLL_SECONDS = 0.02


class BenchmarkStack(NamedTuple):
    stack: Stack
    engine: Engine

    @property
    def cluster(self) -> Cluster:
        return self.stack.servers.cluster

    def query_scalar(self, query: str, **parameters: object) -> int:
        with self.engine.begin() as connection:
            return int(connection.scalar(text(query), parameters))

    def wait_until(self, condition: Callable[[], object], poll_seconds: float = POLL_SECONDS) -> None:
        while not condition():
            if exited := [process for process in self.stack.processes if process.child.poll() is not None]:
                raise click.ClickException(exited[0].describe_exit())
            time.sleep(poll_seconds)

    def send_events(self, events: Iterable[Event]) -> None:
        with Producer(self.cluster) as producer:
            for event in events:
                producer.send(event)

    def create_stored_predicate(self) -> Callable[[], bool]:
        """Return a predicate: whether every record now in Kafka has been stored. It is much cheaper than `status`."""
        with closing(TopicReader(self.cluster)) as reader:
            states = reader.get_states()

        def is_caught_up() -> bool:
            with self.engine.connect() as connection:
                return not any(ledger.get_unstored_offsets(ledger.read_entries(connection), states).values())

        return is_caught_up

    def is_scored(self) -> bool:
        return bool(self.query_scalar("SELECT min(pending_since) IS NULL FROM stories"))

    def time_pipeline(self, events: Iterable[Event]) -> float:
        """Send `events`, and return the seconds from the first send until the last badge is stored."""
        started = time.perf_counter()
        self.send_events(events)
        self.wait_until(self.create_stored_predicate(), 0.1)
        self.wait_until(self.is_scored, 0.1)
        return time.perf_counter() - started

    @contextmanager
    def run_process(self, process: Process) -> Iterator[None]:
        self.stack.processes.append(process)
        try:
            yield
        finally:
            self.stack.processes.remove(process)
            stop_processes([process])

    def stop_process(self, name: str) -> None:
        [process] = (process for process in self.stack.processes if process.name == name)
        self.stack.processes.remove(process)
        stop_processes([process])

    def is_up(self, role: str) -> bool:
        with self.engine.connect() as connection:
            return role in get_working_roles(connection)

    @contextmanager
    def run_scorer(self) -> Iterator[None]:
        with self.run_process(start_service("scorer", self.stack.servers)):
            self.wait_until(partial(self.is_up, "scorer"))
            yield


@contextmanager
def run_benchmark_servers() -> Iterator[BenchmarkStack]:
    with tempfile.TemporaryDirectory() as home, run_servers(Path(home)) as stack:
        engine = connect(stack.servers.database_url, worker=True)
        yield BenchmarkStack(Stack(stack.servers, list(stack.processes)), engine)
        engine.dispose()


@contextmanager
def run_full_stack(flags: Mapping[str, Sequence[str]] | None = None) -> Iterator[tuple[BenchmarkStack, int]]:
    """Run everything that `threadcred up` runs, and yield the stack and the API's port."""
    port = find_free_port()
    with run_benchmark_servers() as bench:
        with bench.engine.begin() as connection:
            accounts.add_initial_admin(connection)  # otherwise the API would print its credentials
        with run_services(bench.stack, port, flags or {}) as stack:
            bench = bench._replace(stack=stack)
            bench.wait_until(partial(bench.is_up, "desk"), 0.2)
            yield bench, port


def measure_memory_mb(processes: Iterable[Process]) -> Counter[str]:
    """Return each process's resident memory in MB. Children count by PSS, as Postgres backends share buffers."""
    usage: Counter[str] = Counter()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(process.child.pid)
            child_sizes = [child.memory_full_info().pss for child in parent.children()]
            usage[process.name.lower()] = (parent.memory_info().rss + sum(child_sizes)) // 2**20
    return usage
