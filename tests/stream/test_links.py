import csv
import random

import pytest

from threadcred.stream.links import canonicalize_url, find_first_article_url

CANONICAL_URL = "https://example.org/news/a-story?id=7&page=2"
# The extension's tests also use these, and the URLs from the two generator functions below.
URL_VARIANTS = [
    "http://www.Example.ORG./news/a-story/?page=2&id=7#comments",
    " https://user:word@example.org:443/x/../news/a%2dstory?id=7&utm_source=x&fbclid=1&page=%32&",
    "https://m.example.org/news/a-story.amp?id=7&page=2&outputType=amp",
    "https://amp.example.org/amp/news/a-story?id=7&page=2&amp=1",
    "https://www.mobile.example.org/news/a-story/amp/?id=7&page=2&si=Ab3",
    "https://www-example-org.cdn.ampproject.org/v/s/www.example.org/news/a-story/amp?id=7&page=2&amp_js_v=0.1",
    "https://www.google.co.uk/amp/s/example.org/news/a-story?id=7&page=2",
]


@pytest.mark.parametrize("url", URL_VARIANTS)
def test_url_variants_of_one_article_have_one_canonical_url(url):
    assert canonicalize_url(url) == CANONICAL_URL


def generate_distinct_urls():
    suffixes = [
        "",
        "amp",
        "a",
        "A",
        "a/b",
        "a%2Fb",
        "a.html",
        "champ",
        "#/a",
        "#!b",
        "?id=1",
        "?id=2",
        "?sid=1",
        "?si=1",
    ]
    suffixes += [
        "?ref=1",
        "?p=1",
        "?m=1",
        "?s=1",
        "?pk_id=1",
        "?a=1&a=2",
        "?a=2&a=1",
        "?a=1%26a=2",
        "?url=https://e.org/a",
    ]
    hosts = [
        "example.org",
        "example.org:8443",
        "news.example.org",
        "amp.com.au",
        "mobile.com.au",
        "mobile.de",
        "amp.de",
    ]
    return [f"https://{host}/{suffix}" for host in hosts for suffix in suffixes]


def test_different_articles_never_merge():
    urls = generate_distinct_urls()
    assert len(set(map(canonicalize_url, urls)) - {None}) == len(urls)


def generate_random_urls(count):
    generator = random.Random(0)
    hosts = ["www.", "m.", "amp.", "e.", "é.", ""]
    parts = [
        "/",
        "/amp",
        ".amp",
        ".html",
        "a",
        "%41",
        "%2f",
        "%2e",
        "..",
        "?",
        "&",
        "amp=1",
        "utm_x=1",
        "#",
        "!",
        " ",
        "é",
    ]
    parts += ["|", "^", "'", "[", "b=2", "="]
    for _ in range(count):
        yield f"http://{''.join(generator.choices(hosts, k=3))}org{''.join(['/', *generator.choices(parts, k=6)])}"


def test_canonicalization_is_idempotent():
    for url in generate_random_urls(5000):
        assert canonicalize_url(canonicalize_url(url)) == canonicalize_url(url), url


@pytest.mark.parametrize("url", ["", "x:20", "javascript:alert(1)", "https://", "https://e.org/" + "a" * 2000, "/r/a"])
def test_an_invalid_url_has_no_canonical_form(url):
    assert canonicalize_url(url) is None


def test_a_posts_article_is_its_first_external_link():
    assert (
        find_first_article_url(["https://twitter.com/a/status/1", "mailto:a", CANONICAL_URL, "https://e.org"], "")
        == CANONICAL_URL
    )
    assert find_first_article_url(None, f"Read this ({CANONICAL_URL}).") == CANONICAL_URL


def test_every_registered_tracking_parameter_is_removed(outside_data):
    with (outside_data / "wire" / "urls" / "tracking_params.csv").open() as file:
        names = [row["name"] for row in csv.DictReader(file)]
    assert len(names) > 100
    assert [name for name in names if canonicalize_url(f"{CANONICAL_URL}&{name}=x1") != CANONICAL_URL] == []
