"""Find the regular expressions in Python source, each with the method that it is used with."""

import ast
import contextlib
import importlib
import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
ANCHORED_METHODS = {"match", "fullmatch"}
MATCH_WRAPPERS = {"skip_match"}  # functions that call `match` on their first argument
FUNCTIONS = {"compile", "search", "findall", "finditer", "split", "sub", "subn", *ANCHORED_METHODS}
# For a run-time value in an f-string. It is valid as a literal and as a repeat count.
PLACEHOLDER = "1"


class PatternUse(NamedTuple):
    location: str
    source: str
    flags: int = 0
    method: str = "finditer"  # represents every method that scans the text


def find_python_patterns(paths):
    trees = {path: ast.parse(path.read_text("utf-8")) for path in paths}
    for path, tree in trees.items():
        for call in ast.walk(tree):
            if isinstance(call, ast.Call) and (expression := _get_pattern_expression(call)):
                location = f"{path.relative_to(ROOT)}:{call.lineno}"
                sources = _resolve_sources(expression, path)
                if not sources and (uses := list(_find_generated_patterns(call, location, path, trees))):
                    yield from uses
                    continue
                assert sources, (
                    f"{location}: cannot evaluate the pattern `{ast.unparse(expression)}`."
                    " Make it a module-level constant, an item of a module-level collection, or an f-string."
                )
                for method in _find_methods(call, path, trees):
                    flags = _resolve_flags(call)
                    yield from (PatternUse(location, source, flags, method) for source in sources)


def _find_generated_patterns(call, location, path, trees):
    """For a `call` inside a function, yield the module-level patterns that are assigned from that function."""
    statements = trees[path].body
    factories = {node.name for node in statements if isinstance(node, ast.FunctionDef) and call in ast.walk(node)}
    for statement in statements:
        if isinstance(statement, ast.Assign) and factories.intersection(_list_names(statement.value)):
            for name in _list_names(statement.targets[0]):
                source = _load_namespace(path)[name].pattern
                source = source.decode("latin-1") if isinstance(source, bytes) else source
                methods = _normalize_methods(_find_attributes(name, statement, path, trees))
                yield from (PatternUse(location, source, 0, method) for method in methods)


def _list_names(expression):
    return [node.id for node in ast.walk(expression) if isinstance(node, ast.Name)]


def _get_pattern_expression(call):
    """Return the pattern argument of an `re` function, or a `pattern` or `token_pattern` keyword, or None.

    pydantic, msgspec and scikit-learn use those keywords.
    """
    function = ast.unparse(call.func)
    if function.startswith("re.") and function.removeprefix("re.") in FUNCTIONS and call.args:
        return call.args[0]
    for keyword in call.keywords:
        if keyword.arg in ("pattern", "token_pattern"):
            return keyword.value
    if function.endswith("Vectorizer"):
        return ast.parse(f"{function}().token_pattern", mode="eval").body
    return None


def _load_namespace(path):
    return vars(importlib.import_module(".".join(["threadcred", *path.relative_to(ROOT).with_suffix("").parts])))


def _evaluate(expression, path):
    """Raises NameError if `expression` uses a local variable."""
    if isinstance(expression, ast.Constant):
        return expression.value
    if isinstance(expression, ast.JoinedStr):
        return "".join(_evaluate_field(part, path) for part in expression.values)
    template = getattr(expression.left, "value", None) if isinstance(expression, ast.BinOp) else None
    if isinstance(template, bytes) and template.count(b"%") == template.count(b"%d") == 1:
        return template % int(_evaluate_field(expression.right, path))
    return eval(ast.unparse(expression), dict(_load_namespace(path)))


def _evaluate_field(part, path):
    try:
        return str(_evaluate(part.value if isinstance(part, ast.FormattedValue) else part, path))
    except NameError:
        return PLACEHOLDER


def _resolve_sources(expression, path):
    try:
        values = [_evaluate(expression, path)]
    except NameError:  # a loop variable or a parameter, which is assumed to come from a module-level collection
        collections = [
            value
            for name, value in _load_namespace(path).items()
            if isinstance(value, dict | list | tuple) and not name.startswith("__")
        ]
        values = _flatten(collections)
    sources = []
    for value in values:
        source = getattr(value, "pattern", value)
        with contextlib.suppress(re.error, TypeError):
            re.compile(source)
            sources.append(source.decode("latin-1") if isinstance(source, bytes) else source)
    return sources


def _flatten(value):
    if isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _flatten(item)
    else:
        yield value


def _resolve_flags(call):
    flags = re.NOFLAG
    for argument in (*call.args[1:], *call.keywords):
        for node in ast.walk(argument):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "re":
                flags |= re.RegexFlag.__members__.get(node.attr, re.NOFLAG)
    return flags


def _find_methods(call, path, trees):
    """Return the methods that the pattern is used with. Every unanchored use is reported as `finditer`."""
    methods = {getattr(call.func, "attr", None)}
    for statement in trees[path].body:
        if isinstance(statement, ast.Assign) and statement.value is call and methods == {"compile"}:
            methods = _find_attributes(ast.unparse(statement.targets[0]), statement, path, trees)
    return _normalize_methods(methods)


def _find_attributes(name, definition, path, trees):
    """Return the attributes that are read from `name`, with None for any other use outside its `definition`."""
    scopes = [trees[path]] if name.startswith("_") else trees.values()
    nodes = [node for tree in scopes for node in ast.walk(tree)]
    matched_arguments = {
        argument
        for node in nodes
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) in MATCH_WRAPPERS
        for argument in ast.walk(node.args[0])
    }
    return {
        "match" if child in matched_arguments else getattr(parent, "attr", None)
        for parent in nodes
        if parent is not definition and parent is not definition.targets[0]
        for child in ast.iter_child_nodes(parent)
        if name in (getattr(child, "id", None), getattr(child, "attr", None))
    } - {"pattern"}


def _normalize_methods(methods):
    return sorted({method if method in ANCHORED_METHODS else "finditer" for method in methods}) or ["finditer"]
