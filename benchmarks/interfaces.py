"""Latency of every route, page and deployment command, on a small database and on a large one."""

import json
import os
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from statistics import median
from urllib.parse import quote

import click
import httpx2
from sqlalchemy import text

from benchmarks import data, database_seeding, pages, stacks
from benchmarks.replay import COMMAND
from benchmarks.report import print_report
from threadcred.services.accounts import store as accounts
from threadcred.services.factchecks import claimreview
from threadcred.services.local.stack import build_environment
from threadcred.services.runtime.processes import LOOPBACK
from threadcred.stream.database import connect
from threadcred.stream.events import Post, Unreadable
from threadcred.stream.producer import Producer

SAMPLE_STORY_COUNT = 1000
FACT_CHECKS_PER_COPY, DEAD_LETTERS_PER_COPY = 500, 100
CALLS_PER_ROUTE = 5


@click.command()
@data.posts_option
@click.option(
    "--copies", default=100, show_default=True, help=f"Copies of {SAMPLE_STORY_COUNT:,} stories in the large database."
)
def interfaces(posts: list[Post], copies: int) -> None:
    """Report milliseconds, including a command's startup. The desk worker is stopped once it has indexed the sample."""
    metrics: defaultdict[str, list[float]] = defaultdict(list)
    with stacks.run_full_stack() as (bench, port), tempfile.TemporaryDirectory() as directory:
        bench.time_pipeline(
            data.copy_with_suffix(data.sample_stories(posts, SAMPLE_STORY_COUNT), database_seeding.ID_SUFFIX)
        )
        bench.wait_until(
            lambda: (
                bench.query_scalar("SELECT count(*) FROM queue")
                and not bench.query_scalar(database_seeding.MATCH_BACKLOG_QUERY)
            ),
            0.2,
        )
        bench.stop_process("desk")
        for size in (1, copies):
            if size > 1:
                database_seeding.replicate_rows(bench.engine, size - 1, size - 1)
            _send_dead_letters(bench, size * DEAD_LETTERS_PER_COPY)
            database_seeding.vacuum_and_checkpoint(connect(bench.stack.servers.database_url))
            for name, seconds in (*_time_commands(bench, Path(directory), size), *_time_routes(bench, port, size)):
                metrics[name].append(1000 * seconds)
        comments = bench.query_scalar("SELECT count(*) FROM posts WHERE anchor_id IS NOT NULL")
    print_report(
        {"comments": comments, **{name: f"{small:.0f} -> {large:.0f}" for name, (small, large) in metrics.items()}}
    )


def _send_dead_letters(bench: stacks.BenchmarkStack, count: int) -> None:
    with Producer(bench.cluster) as producer:
        for number in range(count):
            producer.send_unreadable(Unreadable(f'{{"id": "{count}-{number}"'.encode(), "cut short"))
    bench.wait_until(bench.create_stored_predicate(), 0.2)


def _time_commands(bench: stacks.BenchmarkStack, directory: Path, size: int) -> Iterator[tuple[str, float]]:
    feed, backup, now = directory / "checks.json", directory / "backup", datetime.now(UTC)
    feed.write_text(
        json.dumps(
            [
                claimreview.build_claim_review(*check, now)
                for check in database_seeding.generate_fact_checks(size * FACT_CHECKS_PER_COPY)
            ]
        )
    )
    for name, *arguments in (
        ["--version"],
        ["migrate"],
        ["status"],
        ["health ingest"],
        ["accounts add", f"typed{size}"],
        ["accounts reset", f"typed{size}"],
        ["accounts disable", f"typed{size}"],
        ["accounts list"],
        ["dead-letters list"],
        ["dead-letters list --json"],
        ["dead-letters retry"],
        ["fact-checks import", feed],
        ["fact-checks export"],
        ["backup", backup],
        ["restore", backup, "--home", directory / f"restored{size}"],
    ):
        command, environment = (
            [*COMMAND, *str(name).split(), *arguments],
            os.environ | build_environment(bench.stack.servers),
        )
        started = time.perf_counter()
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
        yield f"threadcred {name}", time.perf_counter() - started


def _time_routes(bench: stacks.BenchmarkStack, port: int, size: int) -> Iterator[tuple[str, float]]:
    with bench.engine.begin() as connection:
        credentials = accounts.add_account(connection, f"admin{size}", "admin")
        ids = connection.scalars(text("SELECT id FROM badges ORDER BY comments DESC LIMIT 1000")).all()
        dead_letter_ids = iter(
            connection.scalars(text("SELECT encode(sha256, 'hex') FROM dead_letters LIMIT 100")).all()
        )
    latencies: defaultdict[str, list[float]] = defaultdict(list)
    headers = {"Authorization": f"Bearer {credentials.token}"}
    with httpx2.Client(base_url=f"http://{LOOPBACK}:{port}", headers=headers, trust_env=False, timeout=600) as client:

        def time_request(
            name: str, body: object = None, path_suffix: str = "", *, allow_conflict: bool = False
        ) -> httpx2.Response:
            """Time the request `name`. `allow_conflict` accepts 409 where nothing applies, such as a model rollback."""
            method, path = name.split()
            response = client.request(method, path.partition("{")[0] + path_suffix, json=body)
            if response.is_error and not (allow_conflict and response.status_code == 409):
                raise click.ClickException(f"{name}: {response.text}")
            latencies[name.partition("=")[0]].append(response.elapsed.total_seconds())
            return response

        checks = [
            claimreview.build_claim_review(*check, datetime.now(UTC))
            for check in database_seeding.generate_fact_checks(100)
        ]
        for trial in range(CALLS_PER_ROUTE):
            story, other_account = {"id": ids[trial]}, {"name": f"other{size}-{trial}"}
            for path in ("healthz", "readyz", "v1/feed", "metrics", "v1/desk/queue", "v1/desk/fact-checks"):
                time_request(f"GET /{path}")
            for path in pages.get_page_paths(quote(ids[0])):
                time_request(f"GET /{path}")
            time_request(
                "GET /v1/buckets/{prefixes}", path_suffix=",".join(f"{trial}{number:02x}" for number in range(64))
            )
            time_request("POST /v1/badges", {"ids": ids})
            for path in ("reasons", "disputes", "desk/dismiss", "desk/hold", "ops/set-aside/retry"):
                time_request(f"POST /v1/{path}", story)
            rating = {"rating": "false", "reason": "It is not so.", "url": "https://checks.example/"}
            time_request(
                "POST /v1/desk/undo", time_request("POST /v1/desk/verdicts", {"story_id": ids[trial], **rating}).json()
            )
            time_request("POST /v1/desk/next", {})
            time_request("POST /v1/desk/detach", story, allow_conflict=True)
            time_request("POST /v1/desk/fact-checks", checks)
            time_request("POST /v1/ops/warnings", {"withdrawn": trial % 2 == 1})
            time_request("POST /v1/ops/dead-letters/retry", {"id": next(dead_letter_ids)})
            time_request("POST /v1/ops/dead-letters/drop", {"id": next(dead_letter_ids)})
            time_request("POST /v1/ops/model/rollback", allow_conflict=True)
            time_request("POST /v1/accounts", other_account | {"role": "reviewer"})
            time_request("POST /v1/accounts/reset", other_account)
            time_request("POST /v1/accounts/disable", other_account)
            time_request("POST /v1/login", {"name": credentials.name, "password": credentials.password})
            time_request("POST /v1/password", {"old": credentials.password, "new": credentials.password})
            time_request("POST /v1/logout")
        with bench.engine.begin() as connection:
            connection.execute(text("DELETE FROM holds"))
        openapi_paths = client.get("/openapi.json").json()["paths"]
    if (
        untimed_routes := {f"{method.upper()} {path}" for path in openapi_paths for method in openapi_paths[path]}
        - latencies.keys()
    ):
        raise click.ClickException(f"not timed: {', '.join(sorted(untimed_routes))}")
    return ((name, median(route_latencies)) for name, route_latencies in latencies.items())
