"""Each benchmark prints a table, followed by one line of JSON. Run them on an otherwise idle machine."""

from importlib import import_module

import click

BENCHMARK_NAMES = (
    "scorer",
    "pipeline",
    "viral",
    "latency",
    "ingest",
    "api",
    "growth",
    "gpu",
    "replay",
    "convert",
    "accuracy",
    "chaos",
    "soak",
    "pages",
    "interfaces",
    "jobs",
    "desk",
)


class BenchmarkGroup(click.Group):
    """Imports only the selected benchmark, because `gpu` must work where no database driver is installed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(BENCHMARK_NAMES)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return getattr(import_module(f"benchmarks.{name}"), name) if name in BENCHMARK_NAMES else None


BenchmarkGroup(help=__doc__)()
