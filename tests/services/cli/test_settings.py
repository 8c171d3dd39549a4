import inspect
from annotationlib import Format, get_annotations
from dataclasses import is_dataclass

import click
import pytest

from tests.services.cli.test_cli import invoke_cli
from threadcred.services.cli import local, options
from threadcred.services.cli.main import main
from threadcred.services.cli.servers import resolve_cluster, resolve_database_url
from threadcred.services.cli.settings import ServerSettings, pass_settings
from threadcred.services.local.home import Servers, write_client_files
from threadcred.stream.cluster import Cluster


def iter_commands(group):
    for command in group.commands.values():
        yield from iter_commands(command) if isinstance(command, click.Group) else [command]


def iter_parameter_names(target):
    for name, annotation in get_annotations(target, format=Format.FORWARDREF).items():
        yield from iter_parameter_names(annotation) if is_dataclass(annotation) else [name]


def test_every_option_reaches_a_parameter_or_a_settings_field():
    for command in iter_commands(main):
        parameter_names = set(iter_parameter_names(inspect.unwrap(command.callback)))
        assert {option.name for option in command.params} <= parameter_names, command.name


@pytest.mark.parametrize(
    ("arguments", "variable_names", "expected_server"),
    [
        ("show", ["HOME"], "first"),
        ("show", ["HOME", "DATABASE_URL", "BROKERS"], "variable"),
        ("show --home second", ["HOME", "DATABASE_URL", "BROKERS"], "second"),
        ("--home second show", ["HOME", "DATABASE_URL", "BROKERS"], "second"),
        ("--home first show --home second", [], "second"),
        ("--home first show --database-url flag --brokers flag", ["DATABASE_URL", "BROKERS"], "flag"),
        ("show --home first --database-url flag --brokers flag", [], "flag"),
    ],
)
def test_server_precedence(arguments, variable_names, expected_server, tmp_path, monkeypatch):
    @click.command()
    @options.home
    @options.database
    @options.kafka
    @pass_settings
    def show(servers: ServerSettings):
        cluster = resolve_cluster(servers)
        click.echo(f"{resolve_database_url(servers)} {cluster.brokers} {cluster.tweets_topic}")

    monkeypatch.setitem(main.commands, "show", show)
    monkeypatch.chdir(tmp_path)
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        write_client_files(tmp_path / name, Servers(name, Cluster(name)))
    variables = {f"THREADCRED_{name}": "first" if name == "HOME" else "variable" for name in variable_names}
    result = invoke_cli(*arguments.split(), THREADCRED_TWEETS_TOPIC="feed", **variables)
    assert result.stdout.split() == [expected_server, expected_server, "feed"]


def test_up_forwards_each_option_to_its_service(monkeypatch):
    forwarded_flags = {}

    def record_flags(home, port, flags, *external_servers):
        forwarded_flags.update(flags)
        raise click.Abort

    monkeypatch.setattr(local, "_run_stack", record_flags)
    arguments = "up --device cpu --bluesky-api none --date-order dmy --rate-limit 0 --no-learning --train-on X,reddit"
    invoke_cli(*arguments.split())
    assert {service: " ".join(flags) for service, flags in forwarded_flags.items()} == {
        "scorer": "--device=cpu --precision=auto",
        "ingest": "--waiting-days=8.0 --bluesky-api=none --date-order=dmy",
        "api": "--rate-limit=0 --trusted-proxies=127.0.0.1,::1 --publisher=ThreadCred --date-order=dmy",
        "desk": "--no-learning --train-on=x,reddit",
    }
