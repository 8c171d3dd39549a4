"""Only the package that declares a table writes it. Each subpackage of `stream` and `services` counts separately."""

import ast
import importlib
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import pytest
from sqlalchemy import Table, TextClause

ROOT = Path(__file__).parents[1]

# The source writes SQL keywords in upper case, which distinguishes them from prose.
WRITE_PATTERN = re.compile(
    r"\b(?:INSERT\s+INTO|MERGE\s+INTO|UPDATE|DELETE\s+FROM|TRUNCATE(?:\s+TABLE)?|COPY(?=[^;]*\bFROM\b))"
    r'\s+(?:ONLY\s+)?("?\w+"?(?:\s*,\s*"?\w+"?)*)'
)
CREATE_PATTERN = re.compile(r"\bCREATE TABLE (?:IF NOT EXISTS )?(\w+)")  # the connectors' SQLite tables
WRITE_FUNCTIONS = {"insert", "update", "delete", "copy_rows"}


class Module(NamedTuple):
    path: Path
    nodes: list[ast.AST]
    namespace: dict


def load_source_modules():
    for top_level in ("services", "stream"):
        for file in sorted((ROOT / top_level).rglob("*.py")):
            path = file.relative_to(ROOT)
            name = ".".join(("threadcred", *path.with_suffix("").parts)).removesuffix(".__init__")
            namespace = {} if file.stem == "__main__" else vars(importlib.import_module(name))
            yield Module(path, list(ast.walk(ast.parse(file.read_text()))), namespace)


def build_module(path, source):
    namespace = {}
    exec(f"from sqlalchemy import *\n{source}", namespace)
    return Module(Path(path), list(ast.walk(ast.parse(source))), namespace)


def resolve_name(node, namespace):
    """Return the value of a global name or of its attribute, or None for any other expression."""
    match node:
        case ast.Name(id=name):
            return namespace.get(name)
        case ast.Attribute(value=parent, attr=name):
            return getattr(resolve_name(parent, namespace), name, None)
    return None


def list_strings(module):
    """Yield string literals, f-strings with their global names substituted, and statements built at import."""
    for node in module.nodes:
        match node:
            case ast.Constant(value=str(value)):
                yield value
            case ast.JoinedStr(values=parts):
                yield "".join(
                    part.value if isinstance(part, ast.Constant) else str(resolve_name(part.value, module.namespace))
                    for part in parts
                )
    for value in module.namespace.values():
        items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
        yield from (item.text for item in items if isinstance(item, TextClause))


def find_declared_tables(module):
    for node in module.nodes:
        match node:
            case ast.Call(func=function, args=[ast.Constant(value=name), *_]):
                if resolve_name(function, module.namespace) is Table:
                    yield name
            case ast.Constant(value=str(value)):
                yield from CREATE_PATTERN.findall(value)


def find_written_tables(module):
    for string in list_strings(module):
        for names in WRITE_PATTERN.findall(string):
            yield from re.findall(r"\w+", names)
    for node in module.nodes:
        match node:
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in WRITE_FUNCTIONS:
                receiver = getattr(node.func, "value", None)
                operands = [receiver, *node.args, *(keyword.value for keyword in node.keywords)]
                values = [resolve_name(operand, module.namespace) for operand in operands]
                yield from (value.name for value in values if isinstance(value, Table))


def find_violations(modules):
    """Return the path and the table name of each write outside the package that declares the table."""
    owners = defaultdict(set)
    for module in modules:
        for table in find_declared_tables(module):
            owners[table].add(module.path.parent)
    return {
        (module.path.as_posix(), table)
        for module in modules
        for table in find_written_tables(module)
        if table in owners and module.path.parent not in owners[table]
    }


@pytest.fixture(scope="module")
def source_modules():
    return list(load_source_modules())


def test_only_the_declaring_package_writes_a_table(source_modules):
    assert sorted(find_violations(source_modules)) == []


def test_every_table_has_a_detected_declaration_and_write(source_modules):
    from threadcred.stream.database import metadata

    assert set(metadata.tables) <= {table for module in source_modules for table in find_declared_tables(module)}
    assert set(metadata.tables) <= {table for module in source_modules for table in find_written_tables(module)}


@pytest.mark.parametrize(
    "source",
    [
        'text("INSERT INTO posts VALUES (1)")',
        'text("WITH changed AS (UPDATE posts SET text = NULL RETURNING id) TABLE changed")',
        'def erase(connection): connection.execute(text("DELETE FROM posts"))',
        'NAMES = "other, posts"\ndef clear(connection): connection.execute(text(f"TRUNCATE {NAMES}"))',
        'STATEMENT = text("DELETE FROM {table}".format(table="posts"))',
        'text("COPY posts (id) FROM STDIN")',
        "def load(connection): copy_rows(connection, tables.posts, (), [])",
        "insert(tables.posts)",
        "tables.posts.update()",
        "tables.posts.delete()",
    ],
)
def test_a_write_is_a_violation_only_outside_the_declaring_package(source):
    owner = build_module("stream/graph/tables.py", 'Table("posts", MetaData())')
    source = f"from threadcred.stream.graph import tables\n{source}"
    assert find_violations([owner, build_module("stream/graph/writes.py", source)]) == set()
    assert find_violations([owner, build_module("stream/ingest/store.py", source)]) == {
        ("stream/ingest/store.py", "posts")
    }


def test_reads_and_row_locks_are_not_violations():
    owner = build_module("stream/graph/tables.py", 'Table("posts", MetaData())')
    reader = build_module("services/desk/queue.py", 'text("SELECT id FROM posts FOR UPDATE OF posts SKIP LOCKED")')
    assert find_violations([owner, reader]) == set()
