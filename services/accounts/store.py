"""Accounts, each with a password for the web pages and a token for API clients. Only their hashes are stored."""

import hashlib
import re
import secrets
from contextlib import suppress
from datetime import timedelta
from functools import cache
from threading import Lock
from typing import Literal, NamedTuple

from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError
from sqlalchemy import Boolean, Column, Connection, DateTime, ForeignKey, LargeBinary, Table, Text, text

from threadcred.stream.database import metadata
from threadcred.stream.errors import InputError

Role = Literal["admin", "reviewer", "monitor"]

INITIAL_ADMIN_NAME = "admin"
NAME_PATTERN = r"^[a-z0-9][a-z0-9._@-]{0,63}$"
MIN_PASSWORD_LENGTH = 12
SESSION_TTL = timedelta(hours=12)

accounts = Table(
    "accounts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("role", Text, nullable=False),
    Column("password", Text, nullable=False),
    Column("token", LargeBinary, nullable=False, unique=True),
    Column("enabled", Boolean, nullable=False, server_default="true"),  # never deleted: desk history refers to it
)
sessions = Table(
    "sessions",
    metadata,
    Column("token", LargeBinary, primary_key=True),
    Column("name", Text, ForeignKey("accounts.name"), nullable=False),
    Column("expires_at", DateTime(timezone=True), nullable=False),
)

_HASHER = PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)  # OWASP's minimum parameters
_HASHER_LOCK = Lock()  # serializes hashing, so that a burst of logins cannot exhaust the CPU or memory

_INSERT_ACCOUNT = text("INSERT INTO accounts VALUES (:name, :role, :password, :token) ON CONFLICT DO NOTHING")
_ACCOUNT_BY_TOKEN = text("SELECT name, role FROM accounts WHERE token = :token AND enabled")
_ACCOUNT_BY_SESSION = text("""
    SELECT name, role FROM sessions JOIN accounts USING (name)
    WHERE sessions.token = :token AND expires_at > now() AND enabled
""")
_START_SESSION = text("""
    WITH expired AS (DELETE FROM sessions WHERE expires_at < now())
    INSERT INTO sessions VALUES (:token, :name, now() + :ttl)
""")


class Account(NamedTuple):
    name: str
    role: Role
    enabled: bool = True


class Credentials(NamedTuple):
    name: str
    password: str
    token: str

    def __str__(self) -> str:
        return f"name: {self.name}\npassword: {self.password}\ntoken: {self.token}"


def add_account(connection: Connection, name: str, role: Role) -> Credentials:
    """Create an account and return its credentials. Raises InputError if `name` is invalid or already exists."""
    if not re.fullmatch(NAME_PATTERN, name):
        raise InputError("a name must be 1 to 64 lower-case letters, digits and any of . _ @ -")
    credentials, hashes = _generate_credentials(name)
    if not connection.execute(_INSERT_ACCOUNT, {"name": name, "role": role, **hashes}).rowcount:
        raise InputError(f"there is already an account named {name}")
    return credentials


def add_initial_admin(connection: Connection) -> Credentials | None:
    """Create an admin account if there are no accounts, and return its credentials. Otherwise return None."""
    if not connection.scalar(text("SELECT count(*) FROM accounts")):
        with suppress(InputError):  # another process created it concurrently
            return add_account(connection, INITIAL_ADMIN_NAME, "admin")
    return None


def reset_account(connection: Connection, name: str) -> Credentials:
    """Generate new credentials for the account `name`, and enable it. Raises InputError if it does not exist."""
    credentials, hashes = _generate_credentials(name)
    _update_account(connection, name, enabled=True, **hashes)
    return credentials


def disable_account(connection: Connection, name: str) -> None:
    """Disable the account `name`. Raises InputError if it does not exist."""
    _update_account(connection, name, enabled=False)


def set_password(connection: Connection, name: str, password: str) -> None:
    """Set the password of the account `name`. Raises InputError if it does not exist."""
    _update_account(connection, name, password=_hash_password(password))


def list_accounts(connection: Connection) -> list[Account]:
    return [Account(*row) for row in connection.execute(text("SELECT name, role, enabled FROM accounts ORDER BY 1"))]


def has_password(connection: Connection, name: str, password: str) -> bool:
    """Return whether `password` is correct for `name`. An unknown or disabled `name` takes the same time."""
    stored_hash = connection.scalar(
        text("SELECT password FROM accounts WHERE name = :name AND enabled"), {"name": name}
    )
    expected_hash = stored_hash or _get_dummy_hash()
    with _HASHER_LOCK, suppress(VerifyMismatchError):
        return _HASHER.verify(expected_hash, password)
    return False


def start_session(connection: Connection, name: str) -> str:
    token = secrets.token_urlsafe(32)
    connection.execute(_START_SESSION, {"token": _hash_token(token), "name": name, "ttl": SESSION_TTL})
    return token


def end_session(connection: Connection, token: str) -> None:
    connection.execute(sessions.delete().where(sessions.c.token == _hash_token(token)))


def get_account_by_session(connection: Connection, token: str) -> Account | None:
    return next((Account(*row) for row in connection.execute(_ACCOUNT_BY_SESSION, {"token": _hash_token(token)})), None)


def get_account_by_token(connection: Connection, token: str) -> Account | None:
    return next((Account(*row) for row in connection.execute(_ACCOUNT_BY_TOKEN, {"token": _hash_token(token)})), None)


def _update_account(connection: Connection, name: str, **values: object) -> None:
    """Set the columns in `values` on the account `name`, and end all of its sessions."""
    if not connection.execute(accounts.update().where(accounts.c.name == name).values(values)).rowcount:
        raise InputError(f"there is no account named {name}")
    connection.execute(sessions.delete().where(sessions.c.name == name))


def _generate_credentials(name: str) -> tuple[Credentials, dict[str, object]]:
    credentials = Credentials(name, secrets.token_hex(12), secrets.token_hex(32))
    return credentials, {"password": _hash_password(credentials.password), "token": _hash_token(credentials.token)}


def _hash_password(password: str) -> str:
    with _HASHER_LOCK:
        return _HASHER.hash(password)


@cache
def _get_dummy_hash() -> str:
    return _hash_password(secrets.token_hex())


def _hash_token(token: str) -> bytes:
    """Hash `token` with SHA-256. A fast hash is sufficient, because a token is too long to brute-force."""
    return hashlib.sha256(token.encode()).digest()
