"""The immutable settings objects that commands receive. Each field holds the option of the same name."""

from annotationlib import Format, get_annotations
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from threadcred.stream.cluster import Mechanism, SecurityProtocol, StartOffset

if TYPE_CHECKING:
    from threadcred.models.encoders.encoder import Precision
    from threadcred.stream.readers.payloads import Formats
    from threadcred.stream.readers.times import DateOrder


def pass_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Build each parameter of `command` that is annotated with a dataclass from the options that its fields name.

    Dataclasses may be nested. A field keeps its default if the command does not declare that option.
    """

    @wraps(command)
    def invoke(**values: object) -> None:
        context = click.get_current_context()
        explicit_options = frozenset(
            name
            for level in (context.find_root(), context)  # --home may precede the subcommand
            for name in level.params
            if level.get_parameter_source(name) is ParameterSource.COMMANDLINE
        )
        _call_with_options(command, values | {"explicit_options": explicit_options})

    return invoke


def _call_with_options(target: Callable[..., object], values: Mapping[str, object]) -> object:
    arguments: dict[str, object] = {}
    # FORWARDREF, as some annotations name types that are imported only for type checking.
    for name, annotation in get_annotations(target, format=Format.FORWARDREF).items():
        if isinstance(annotation, type) and is_dataclass(annotation):
            arguments[name] = _call_with_options(annotation, values)
        elif name in values:
            arguments[name] = values[name]
    return target(**arguments)


@dataclass(frozen=True)
class KafkaSettings:
    """Unvalidated overrides of the fields of a `Cluster`. None means that the option is unset."""

    brokers: str | None = None
    tweets_topic: str | None = None
    comments_topic: str | None = None
    articles_topic: str | None = None
    badges_topic: str | None = None
    consumer_group: str | None = None
    start_offset: StartOffset | None = None
    kafka_protocol: SecurityProtocol | None = None
    kafka_mechanism: Mechanism | None = None
    kafka_username: str | None = None
    kafka_password: str | None = field(default=None, repr=False)
    kafka_ca_file: str | None = None
    kafka_cert_file: str | None = None
    kafka_key_file: str | None = None


@dataclass(frozen=True)
class ServerSettings:
    """The options that locate Postgres and Kafka. `servers.py` resolves them."""

    home: Path | None
    kafka: KafkaSettings
    explicit_options: frozenset[str]  # the names of the options on the command line, as opposed to variables
    database_url: str | None = field(default=None, repr=False)
    schema: str | None = None


@dataclass(frozen=True)
class FormatSettings:
    map: str | None
    date_order: DateOrder | None

    def load_formats(self) -> Formats:
        """Load the mapping file, if there is one. Raises InputError if it is invalid."""
        from threadcred.stream.readers import mapping
        from threadcred.stream.readers.payloads import Formats

        return Formats(mapping.Mapping.load(Path(self.map)) if self.map else None, self.date_order)

    def format_flags(self) -> list[str]:
        return _format_flags(map=self.map, date_order=self.date_order)


@dataclass(frozen=True)
class ScorerSettings:
    model: Path | None
    device: str
    precision: Precision

    def format_flags(self) -> list[str]:
        return _format_flags(model=self.model, device=self.device, precision=self.precision)


@dataclass(frozen=True)
class IngestSettings:
    retention_days: float | None
    waiting_days: float
    bluesky_api: str | None  # None disables lookups
    formats: FormatSettings

    def format_flags(self) -> list[str]:
        flags = _format_flags(
            retention_days=self.retention_days, waiting_days=self.waiting_days, bluesky_api=self.bluesky_api or "none"
        )
        return flags + self.formats.format_flags()


@dataclass(frozen=True)
class ApiSettings:
    rate_limit: int
    trusted_proxies: str
    publisher: str
    formats: FormatSettings

    def format_flags(self) -> list[str]:
        flags = _format_flags(
            rate_limit=self.rate_limit, trusted_proxies=self.trusted_proxies, publisher=self.publisher
        )
        return flags + self.formats.format_flags()


@dataclass(frozen=True)
class DeskSettings:
    no_learning: bool
    train_on: tuple[str, ...]

    def format_flags(self) -> list[str]:
        return _format_flags(no_learning=self.no_learning, train_on=",".join(self.train_on) or None)


def _format_flags(**values: str | float | Path | None) -> list[str]:
    """Format `values` as the command-line arguments of a service. None and False are omitted."""
    return [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in values.items()
        if value is not None and value is not False
    ]
