"""Page load times in Chromium, and pipeline throughput, with a large database and many fact-checks."""

import shutil
import time
from collections.abc import Sequence
from statistics import median
from urllib.parse import quote

import click
from playwright.sync_api import sync_playwright
from sqlalchemy import text

from benchmarks import data, database_seeding, stacks
from benchmarks.report import print_report
from threadcred.services.accounts import store as accounts
from threadcred.services.factchecks import import_export
from threadcred.services.runtime.processes import LOOPBACK
from threadcred.stream.database import connect
from threadcred.stream.events import Post

SAMPLE_STORY_COUNT = 1000
LOAD_COUNT, PASS_COUNT = 5, 3


@click.command()
@data.posts_option
@click.option("--stories", default=100_000, show_default=True)
@click.option("--comments", default=1_000_000, show_default=True)
@click.option("--checks", default=50_000, show_default=True, help="Fact-checks, from LIAR's statements.")
def pages(posts: list[Post], stories: int, comments: int, checks: int) -> None:
    """Run a sample through the pipeline, then copy its rows under new ids to reach the requested size."""
    posts = data.sample_stories(posts, SAMPLE_STORY_COUNT)
    with stacks.run_full_stack() as (bench, port):
        [desk] = (process for process in bench.stack.processes if process.name == "desk")

        def measure_rate(suffix: str, *, with_desk: bool = True) -> float:
            started = time.perf_counter()
            bench.time_pipeline(data.copy_with_suffix(posts, suffix))
            bench.wait_until(lambda: not (with_desk and bench.query_scalar(database_seeding.MATCH_BACKLOG_QUERY)), 0.2)
            return len(posts) / (time.perf_counter() - started)

        measure_rate(database_seeding.ID_SUFFIX)
        empty_rate = median(measure_rate(f"empty{pass_index}") for pass_index in range(PASS_COUNT))
        bench.stop_process("desk")
        no_desk_rate = median(measure_rate(f"alone{pass_index}", with_desk=False) for pass_index in range(PASS_COUNT))
        database_seeding.replicate_rows(
            bench.engine, -(-stories // SAMPLE_STORY_COUNT), -(-comments // len(data.select_replies(posts)))
        )
        engine, started = connect(bench.stack.servers.database_url), time.perf_counter()
        with engine.begin() as connection:
            import_export.import_checks(connection, "benchmark", database_seeding.generate_fact_checks(checks))
            token = accounts.add_account(connection, "benchmark", "admin").token
        import_seconds = time.perf_counter() - started
        desk.start()
        bench.stack.processes.append(desk)
        bench.wait_until(lambda: not bench.query_scalar(database_seeding.MATCH_BACKLOG_QUERY), 1)
        match_seconds = time.perf_counter() - started
        database_seeding.vacuum_and_checkpoint(engine)
        with engine.connect() as connection:
            largest_story_id = connection.execute(
                text("SELECT id FROM stories ORDER BY comments DESC LIMIT 1")
            ).scalar_one()
        full_rate = median(measure_rate(f"full{pass_index}") for pass_index in range(PASS_COUNT))
        sizes = {
            "comments": bench.query_scalar("SELECT count(*) FROM posts WHERE anchor_id IS NOT NULL"),
            "open_stories": bench.query_scalar("SELECT count(*) FROM filed WHERE open"),
            "fact_checks": bench.query_scalar("SELECT count(*) FROM verdicts"),
            "desk_mb": stacks.measure_memory_mb([desk])["desk"],
        }
        load_times = _load_pages(f"http://{LOOPBACK}:{port}", token, quote(largest_story_id))
    rates = {"empty_per_s": empty_rate, "no_desk_per_s": no_desk_rate, "full_per_s": full_rate}
    throughput = {
        "import_s": import_seconds,
        "spread_s": match_seconds,
        **rates,
        "kept": full_rate / empty_rate,
        "kept_of_no_desk": full_rate / no_desk_rate,
    }
    print_report({**sizes, **throughput, **load_times, "slowest_ms": max(load_times.values())})


def get_page_paths(story_id: str) -> Sequence[str]:
    return (
        *(f"ops{subpath}" for subpath in ("", "?span=7d", "/stories", "/stories?q=police", "/faults", "/model")),
        *(f"desk{subpath}" for subpath in ("", "?strategy=selector", "/new?q=hostages", "/verdict?id=1", "/history")),
        *(f"{section}/story?id={story_id}" for section in ("ops", "desk")),
        "accounts",
    )


def _load_pages(url: str, token: str, story_id: str) -> dict[str, float]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server"])
        page = browser.new_page(extra_http_headers={"Authorization": f"Bearer {token}"})

        def time_page_load(path: str) -> float:
            if not ((response := page.goto(f"{url}/{path}")) and response.ok):
                raise click.ClickException(f"/{path} did not load")
            return float(page.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart"))

        return {
            f"/{path.partition('=')[0]}": median(time_page_load(path) for _ in range(LOAD_COUNT))
            for path in get_page_paths(story_id)
        }
