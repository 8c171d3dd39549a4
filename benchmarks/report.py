"""The output format of every benchmark: a table, then one line of JSON."""

import json
from collections.abc import Mapping

import click


def print_report(metrics: Mapping[str, float | str], decimals: int = 2) -> None:
    rounded = {
        name: (round(value) if value >= 100 else round(value, decimals)) if isinstance(value, float) else value
        for name, value in metrics.items()
    }
    for name, value in rounded.items():
        click.echo(f"{name:<36}{value:>16}")
    click.echo(json.dumps(rounded))
