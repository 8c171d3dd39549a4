"""Replay a whole data set through a new stack with `threadcred produce`, and compare with `threadcred score`."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import click
from sqlalchemy import select

from benchmarks import stacks
from benchmarks.report import print_report
from threadcred.services.badges.store import badges
from threadcred.services.dashboard.status import read_status
from threadcred.services.local.stack import build_environment
from threadcred.services.runtime.processes import Process
from threadcred.stream.database import connect

COMMAND = [sys.executable, "-P", "-m", "threadcred.services.cli"]


@click.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
def replay(path: Path) -> None:
    """Time `threadcred produce PATH` until the last badge is stored, and record each process's peak memory."""
    peaks: Counter[str] = Counter()
    with stacks.run_full_stack() as (bench, _):
        started = time.perf_counter()
        producer = Process(
            "produce", [*COMMAND, "produce", path], env=os.environ | build_environment(bench.stack.servers)
        )

        def measure_seconds_until(condition: Callable[[], bool]) -> float:
            while not condition():
                memory_usage = stacks.measure_memory_mb([*bench.stack.processes, producer])
                peaks.update((memory_usage + Counter(total=memory_usage.total())) - peaks)
                time.sleep(1)
            return time.perf_counter() - started

        times = {
            "sent_seconds": measure_seconds_until(lambda: producer.child.poll() is not None),
            "stored_seconds": measure_seconds_until(bench.create_stored_predicate()),
            "scored_seconds": measure_seconds_until(bench.is_scored),
        }
        status = read_status(connect(bench.stack.servers.database_url), bench.cluster)
        with bench.engine.connect() as connection:
            live = {row.id: row for row in connection.execute(select(badges))}
    started = time.perf_counter()
    offline = list(map(json.loads, subprocess.check_output([*COMMAND, "score", path]).splitlines()))
    times["score_command_seconds"] = time.perf_counter() - started
    max_difference = max(
        abs(badge[name] - getattr(live[badge["id"]], name)) for badge in offline for name in ("p_rumour", "p_false")
    )
    memory = {f"peak_{name}_mb": value for name, value in peaks.items()}
    print_report(
        {**status._asdict(), "badges": len(live), **times, **memory, "live_against_offline": f"{max_difference:.0e}"}
    )
