"""Every regular expression in the product takes time linear in its input. New ones are found without registration.

A typical fix is a lookbehind that starts a match only at the beginning of a sequence: `(?<!/)/+$` for `/+$`.
"""

import re

import pytest

from tests.patterns.discovery import ROOT, PatternUse, find_python_patterns
from tests.patterns.growth import find_superlinear_input, measure_python_pattern
from tests.patterns.test_canonical import RELEASED_RULES
from threadcred.stream.connectors.watch import Watch


def list_files(directories, *suffixes):
    return [path for name in directories for path in sorted((ROOT / name).rglob("*")) if path.suffix in suffixes]


def assert_linear(uses, measure):
    if failures := list(filter(None, (find_superlinear_input(use, measure) for use in uses))):
        pytest.fail("\n".join(failures), pytrace=False)


@pytest.fixture
def measure_javascript_pattern(call_javascript):
    return lambda use, text: call_javascript("measurePattern", use.source, "gi" if use.flags else "g", text)


def test_python_patterns_are_linear():
    uses = list(find_python_patterns(list_files(("stream", "services", "models"), ".py")))
    sources = {use.source for use in uses}
    # One from a JSON file, one from a collection, one given to scikit-learn, and scikit-learn's default.
    assert {RELEASED_RULES["edition"], r"x:(\d+)", r"\w+|[^\w\s]", r"(?u)\b\w\w+\b"} <= sources
    # Its structure depends on the operator's terms, so a placeholder does not represent it.
    watch = Watch(words=("a", "a a b"), hashtags=("a",))._pattern
    assert_linear([*uses, PatternUse("Watch._pattern", watch.pattern, watch.flags)], measure_python_pattern)


def test_javascript_patterns_are_linear(call_javascript, measure_javascript_pattern):
    uses = [
        PatternUse(f"{path.relative_to(ROOT)}:{line}", source, re.IGNORECASE if "i" in flags else 0, "replace")
        for path in list_files(("extension/src", "services"), ".ts", ".js")
        for line, source, flags in call_javascript("findPatterns", str(path))
    ]
    assert {RELEASED_RULES["edition"], ":443$"} <= {use.source for use in uses}
    assert_linear(uses, measure_javascript_pattern)


@pytest.mark.parametrize("source", [RELEASED_RULES["amp_path"], r"/+$", r"^a\s*b?\s*c", r"<[^>]*>"])
def test_a_quadratic_pattern_is_reported_with_its_input(source, measure_javascript_pattern):
    for measure in (measure_python_pattern, measure_javascript_pattern):
        failure = find_superlinear_input(PatternUse("example.py:1", source), measure)
        assert f"example.py:1: finditer is superlinear\n  pattern: {source}\n  input: " in failure


def test_an_exponential_pattern_is_interrupted(monkeypatch):
    monkeypatch.setattr("tests.patterns.growth.TIMEOUT_SECONDS", 0.1)
    failure = find_superlinear_input(PatternUse("example.py:1", r"(a+)+$"), measure_python_pattern)
    assert "'' + 'a' * n + 'z'\n  exceeds 0.1 s" in failure
