"""Read any other JSON schema through a mapping file, which gives the JMESPath expression of each field."""

import difflib
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self
from zoneinfo import ZoneInfo

import jmespath
import msgspec

from threadcred.stream.errors import InputError
from threadcred.stream.events import AUTHOR_FIELDS, Delete, Event, Post
from threadcred.stream.readers.cells import is_rounded
from threadcred.stream.readers.times import DateOrder, parse_time

MAX_EXACT_FLOAT = 10**15
REQUIRED_FIELDS = ("id", "text", "created_at")
_ID_FIELDS = ("id", "parent_id", "root_id", "author_id")
_FIELDS = (
    *REQUIRED_FIELDS,
    *_ID_FIELDS,
    *AUTHOR_FIELDS,
    "updated_at",
    "urls",
    "lang",
    "likes",
    "reposts",
    "replies",
    "deleted",
)
_TICKS_PER_SECOND = {"unix": 1, "unix_ms": 10**3, "unix_us": 10**6}


class _MappingConfig(msgspec.Struct, forbid_unknown_fields=True):
    fields: dict[str, str]
    prefix: str = ""
    records: str | None = None
    time_format: str | None = None
    time_zone: str | None = None


class Mapping:
    def __init__(self, config: _MappingConfig, path: Path | None = None) -> None:
        for name in config.fields.keys() - _FIELDS:
            suggestions = difflib.get_close_matches(name, _FIELDS, 1, 0.4)
            raise InputError(
                f"there is no field `{name}`" + (f"; did you mean `{suggestions[0]}`?" if suggestions else "")
            )
        if missing := [name for name in REQUIRED_FIELDS if name not in config.fields]:
            raise InputError(f"`fields` needs a path for `{missing[0]}`")
        if (
            config.time_format
            and config.time_format not in (*_TICKS_PER_SECOND, "iso")
            and "%" not in config.time_format
        ):
            raise InputError(
                f"`time_format` must be iso, {', '.join(_TICKS_PER_SECOND)}, or a pattern such as %d/%m/%Y %H:%M"
            )
        self.path, self.prefix, self._time_format = path, config.prefix, config.time_format
        self._time_zone = ZoneInfo(config.time_zone) if config.time_zone else UTC
        self._paths = {name: jmespath.compile(path) for name, path in config.fields.items()}
        self._records_path = jmespath.compile(config.records) if config.records else None

    @classmethod
    def load(cls, path: Path) -> Self:
        """Load `path` as JSON if its suffix is `.json`, else as TOML. Raises InputError that names the file."""
        decode = msgspec.json.decode if path.suffix.lower() == ".json" else msgspec.toml.decode
        try:
            return cls(decode(path.read_text("utf-8-sig"), type=_MappingConfig), path)
        except (ValueError, KeyError, msgspec.DecodeError) as error:
            raise InputError(f"{path}: {error}") from None

    @property
    def id_keys(self) -> list[str]:
        """The JSON keys that contain a record's id and its author's id."""
        paths = (self._paths[name].expression for name in ("id", "author_id") if name in self._paths)
        return [path.rpartition(".")[2].strip('"') for path in paths]

    def find_records(self, payload: dict[str, Any]) -> list[Any] | None:
        """Return the list at the `records` path, or None if that path is unset or does not match a list."""
        result = self._records_path.search(payload) if self._records_path else None
        return result if isinstance(result, list) else None

    def find_missing_paths(self, payload: dict[str, Any]) -> list[str]:
        """Return the required JMESPath expressions that match nothing in `payload`."""
        required_fields = ("id",) if self._is_deleted(payload) else REQUIRED_FIELDS
        return [self._paths[name].expression for name in required_fields if self._paths[name].search(payload) is None]

    def read_record(self, payload: dict[str, Any], date_order: DateOrder | None) -> Event:
        if self._is_deleted(payload):
            return Delete(self._convert_id(self._paths["id"].search(payload)))
        fields = {}
        for name, path in self._paths.items():
            if (value := path.search(payload)) is not None and (value != "" or name == "text"):
                try:
                    fields[name] = self._convert_value(name, value, date_order)
                except ValueError as error:
                    raise InputError(f"`{path.expression}`: {error}") from None
        if "author_id" in fields:
            fields["author"] = {name: fields.get(name) for name in AUTHOR_FIELDS} | {"id": fields["author_id"]}
        return msgspec.convert(fields, Post, strict=False)

    def _is_deleted(self, payload: dict[str, Any]) -> bool:
        # Require the boolean true: the string "false" must not erase a post.
        return "deleted" in self._paths and self._paths["deleted"].search(payload) is True

    def _convert_value(self, name: str, value: Any, date_order: DateOrder | None) -> object:
        if name in _ID_FIELDS:
            return self._convert_id(value)
        if name.endswith("_at"):
            time = self._parse_timestamp(str(value), date_order)
            return time if time.tzinfo else time.replace(tzinfo=self._time_zone)
        return [value] if name == "urls" and isinstance(value, str) else value

    def _convert_id(self, value: object) -> str:
        if type(value) is float and value.is_integer() and abs(value) < MAX_EXACT_FLOAT:
            value = int(value)  # pandas writes 19 as 19.0 in an integer column that has missing values
        if type(value) not in (str, int) or is_rounded(str(value)):
            raise InputError(f"an id must be text or a whole number, never rounded, not {value!r:.40}")
        return self.prefix + str(value).removeprefix(self.prefix)

    def _parse_timestamp(self, text: str, date_order: DateOrder | None) -> datetime:
        if self._time_format in _TICKS_PER_SECOND:
            return datetime.fromtimestamp(float(text) / _TICKS_PER_SECOND[self._time_format], UTC)
        if self._time_format in (None, "iso"):
            return parse_time(text, date_order)
        return datetime.strptime(text, self._time_format)  # noqa: DTZ007
