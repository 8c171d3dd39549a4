"""Canonical URLs are stored article ids, so both implementations must return what version 0.1 returned."""

import json
import random
import re
from itertools import product
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

import ada_url
import pytest

from threadcred.stream.links import canonicalize_url

RELEASED_RULES = json.loads(Path(__file__).with_name("released_links.json").read_bytes())


def canonicalize_as_released(url):
    """The reference: the released patterns, applied with no optimization."""

    def normalize_escapes(text):
        return re.sub(RELEASED_RULES["escape"], lambda match: quote(unquote_to_bytes(match[0]), safe=""), text)

    def is_ignored(pair):
        return (
            (pair in ("m=0", "m=1") and ".blogspot." in host)
            or re.fullmatch(RELEASED_RULES["noise"], pair, re.IGNORECASE)
            or re.fullmatch("|".join(RELEASED_RULES["tracking"]), pair.split("=")[0], re.IGNORECASE)
        )

    parsed = ada_url.URL(url) if len(url) <= RELEASED_RULES["max_spelling"] and ada_url.check_url(url) else None
    if parsed is None or parsed.protocol not in ("http:", "https:"):
        return None
    inner, is_cached = re.subn(RELEASED_RULES["amp_cache"], "", parsed.host + parsed.pathname)
    if is_cached:
        is_nested = re.match(RELEASED_RULES["amp_cache"], inner)
        return None if is_nested else canonicalize_as_released(f"https://{inner}{parsed.search}")
    host = re.sub(RELEASED_RULES["edition"], "", parsed.host.removesuffix(":443").rstrip("."))
    path = re.sub(RELEASED_RULES["amp_path"], "", normalize_escapes(parsed.pathname).rstrip("/")) or "/"
    pairs = [pair for pair in normalize_escapes(parsed.search[1:]).split("&") if not is_ignored(pair)]
    query = "?" + "&".join(sorted(pairs, key=lambda pair: pair.split("=")[0])) if pairs else ""
    result = f"https://{host}{path}{query}{parsed.hash if re.match('#[!/].', parsed.hash) else ''}"
    return result if host and len(result) <= RELEASED_RULES["max_bytes"] else None


def generate_urls():
    """Yield every path of up to 5 AMP tokens, then seeded URLs that mix all the rules."""
    amp_tokens = ["/amp", ".amp", ".html", "/", ".", "a"]
    for length in range(6):
        yield from (
            f"https://e.org/{''.join(tokens).removeprefix('/')}" for tokens in product(amp_tokens, repeat=length)
        )
    hosts = [
        "e.org",
        "www.m.e.org...",
        "a.blogspot.com",
        "é.org:443",
        "google.com/amp/s/e.org",
        "cdn.ampproject.org/c/e",
    ]
    path_tokens = [*amp_tokens, "/amp/amp", ".amp.amp", ".htm", "amp", "%61mp", "%2e", "%2F", "%", "|", "[", "é", "//"]
    query_tokens = ["&", "&", "&", "=", "a", "b=", "1", "m=1", "amp", "si=", "utm_", "FBCLID", "_ga", "%3D", "%26", "^"]
    query_tokens += ["output=amp", "%5f", "%0A", "\n", "#", "#!"]
    generator = random.Random(0)
    for index in range(10_000):
        path, query = (generator.choices(tokens, k=generator.randrange(12)) for tokens in (path_tokens, query_tokens))
        if index % 100 == 0:  # longer than max_bytes until the sequence is removed
            path.insert(generator.randint(0, len(path)), generator.choice(amp_tokens) * 300)
        yield f"http://{generator.choice(hosts)}/{''.join(path)}?{''.join(query)}"


@pytest.fixture(scope="module")
def expected_ids():
    return {url: canonicalize_as_released(url) for url in generate_urls()}


def test_the_server_returns_the_released_ids(expected_ids):
    assert len(set(expected_ids.values())) > 10_000
    for url, expected in expected_ids.items():
        assert canonicalize_url(url) == expected, url


def test_the_extension_returns_the_released_ids(expected_ids, call_javascript):
    actual_ids = call_javascript("canonicalizeUrls", list(expected_ids))
    for (url, expected), actual in zip(expected_ids.items(), actual_ids, strict=True):
        assert actual == expected, url
