"""Requests per second for both badge routes, with many badges stored."""

import asyncio
import json
import os
import random
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

import click
import httpx2
import uvloop
from sqlalchemy import text

from benchmarks import data, stacks
from benchmarks.report import print_report
from threadcred.services.badges.schemas import Evidence, Reply, Sentence
from threadcred.services.local.stack import build_environment, start_service
from threadcred.services.runtime.processes import LOOPBACK, Process, find_free_port
from threadcred.stream.events import Post

IDS_PER_REQUEST = 50
PREFIX_DIGITS = 3  # the prefix length that the extension requests
CONNECTION_COUNT = 8
TRIAL_SECONDS, TRIAL_COUNT = 3, 3

_INSERT_BADGES = text("""
    INSERT INTO badges (id, hash, level, rule, p_false, p_rumour, comments, evidence, model, scored_at)
    SELECT 'x:' || n, encode(sha256(('x:' || n)::bytea), 'hex'), (ARRAY['unconfirmed', 'no_flags'])[1 + n % 2], 'rule',
        random(), random(), n % 100, (CAST(:evidence AS text[]))[1 + n % :evidence_count]::json,
        'gcal-000000000000', now()
    FROM generate_series(1, :count) n
""")


@click.command()
@data.posts_option
@click.option("--badges", default=1_000_000, show_default=True)
def api(posts: list[Post], badges: int) -> None:
    """Compare `threadcred api` with plain FastAPI, one process each. Ids and prefixes are uniformly random."""
    ports = {"ours": find_free_port(), "plain": find_free_port()}
    rates = dict.fromkeys((f"{route}_{name}_per_s" for route in ("ids", "bucket") for name in ports), 0.0)
    with stacks.run_benchmark_servers() as bench:
        _insert_badges(bench, posts, badges)
        api_process = start_service("api", bench.stack.servers, ["--public-only", f"--port={ports['ours']}"])
        uvicorn_command = [sys.executable, "-m", "uvicorn", "benchmarks.baselines.api:app", "--log-level=warning"]
        environment = os.environ | build_environment(bench.stack.servers)
        baseline_process = Process("plain", [*uvicorn_command, f"--port={ports['plain']}"], env=environment)
        with bench.run_process(api_process), bench.run_process(baseline_process):
            bench.wait_until(lambda: all(map(_fetch_sample_responses, ports.values())))
            if _fetch_sample_responses(ports["ours"]) != _fetch_sample_responses(ports["plain"]):
                raise click.ClickException("the two servers return different responses")
            rng = random.Random(0)
            for _ in range(TRIAL_COUNT):
                for route, requests in (
                    ("ids", _generate_id_requests(rng, badges)),
                    ("bucket", _generate_prefix_requests(rng)),
                ):
                    for name, port in ports.items():
                        rates[f"{route}_{name}_per_s"] += (
                            uvloop.run(_measure_request_rate(port, requests)) / TRIAL_COUNT
                        )
    ratios = {
        f"{route}_ratio": rates[f"{route}_ours_per_s"] / rates[f"{route}_plain_per_s"] for route in ("ids", "bucket")
    }
    print_report({"badges": badges, **rates, **ratios, "vs_plain": min(ratios.values())})


def _insert_badges(bench: stacks.BenchmarkStack, posts: Sequence[Post], count: int) -> None:
    evidence = [
        Evidence(
            sentences=[Sentence(index=0, text=posts[start].text)],
            replies=[Reply(id=post.id, text=post.text) for post in posts[start + 1 : start + 4]],
        ).model_dump_json()
        for start in range(0, min(400, len(posts)), 4)
    ]
    with bench.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.execute(_INSERT_BADGES, {"evidence": evidence, "evidence_count": len(evidence), "count": count})
        connection.execute(text("VACUUM ANALYZE badges"))
        connection.execute(text("CHECKPOINT"))


def _fetch_sample_responses(port: int) -> object:
    with (
        suppress(httpx2.TransportError),
        httpx2.Client(base_url=f"http://{LOOPBACK}:{port}/v1", trust_env=False) as client,
    ):
        badges = client.post("badges", json={"ids": ["x:1", "x:0"]}).raise_for_status().json()["badges"]
        return badges["x:0"], badges["x:1"] | {"scored_at": None}, client.get("buckets/abc").json()
    return None


def _generate_id_requests(rng: random.Random, count: int) -> Iterator[str]:
    while True:
        body = json.dumps({"ids": [f"x:{n}" for n in rng.choices(range(1, count + 1), k=IDS_PER_REQUEST)]})
        headers = f"Host: {LOOPBACK}\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        yield f"POST /v1/badges HTTP/1.1\r\n{headers}\r\n\r\n{body}"


def _generate_prefix_requests(rng: random.Random) -> Iterator[str]:
    while True:
        yield f"GET /v1/buckets/{rng.randbytes(4).hex()[:PREFIX_DIGITS]} HTTP/1.1\r\nHost: {LOOPBACK}\r\n\r\n"


async def _measure_request_rate(port: int, requests: Iterator[str]) -> float:
    """Return the requests per second on `port`. It uses raw sockets, as an HTTP client costs more than the server."""

    async def send_requests() -> int:
        reader, writer = await asyncio.open_connection(LOOPBACK, port, limit=2**20)
        response_count = 0
        while time.perf_counter() < started + TRIAL_SECONDS:
            writer.write(next(requests).encode())
            headers = await reader.readuntil(b"\r\n\r\n")
            if not (match := re.match(rb"HTTP/1.1 200.*content-length: (\d+)", headers, re.DOTALL)):
                raise click.ClickException(headers.decode())
            await reader.readexactly(int(match[1]))
            response_count += 1
        writer.close()
        return response_count

    started = time.perf_counter()
    return sum(await asyncio.gather(*(send_requests() for _ in range(CONNECTION_COUNT)))) / (
        time.perf_counter() - started
    )
