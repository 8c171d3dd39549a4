"""The CPU time of the largest requests that a public route accepts."""

import json
import threading
import time

from fastapi.testclient import TestClient

from threadcred.services.api.app import create_app
from threadcred.stream import links

# Each has about 8,000 bytes.
SLOW_URLS = {
    "amp": "https://e.org/a" + ".amp" * 2000 + "x",
    "amp before html": "https://e.org/a" + ".amp" * 1000 + ".html" + "/amp" * 1000 + "x.html",
    "combining marks in the host": "https://a" + "\u0301" * 2000 + "\u0316" * 2000 + ".org/",
    "amp prefix": "https://e.org" + "/amp" * 2000 + "x",
    "slashes": "https://e.org" + "/" * 8000 + "x",
}
URL_COUNT = 120


def measure_request(client, url):
    body = json.dumps({"ids": [f"{url}?{index}" for index in range(URL_COUNT)]}, ensure_ascii=False)
    start = time.process_time()
    response = client.post("/v1/badges", content=body, headers={"Content-Type": "application/json"})
    seconds = time.process_time() - start
    assert list(response.json()["badges"].values()) == [None] * URL_COUNT
    return seconds


def test_a_megabyte_of_crafted_urls_costs_about_as_much_as_plain_ones(engine, monkeypatch):
    with TestClient(create_app(engine, None)) as client:
        baseline_seconds = min(measure_request(client, "https://e.org/" + "a" * 8000) for _ in range(3))
        for name, url in SLOW_URLS.items():
            seconds = min(measure_request(client, url) for _ in range(3))
            print(f"{name}: {seconds * 1000:.0f} ms, against {baseline_seconds * 1000:.0f} ms")
            assert seconds < 8 * baseline_seconds, name

        # Percent-escapes and query parameters are linear but cost more per byte, so they must not block the loop.
        thread_ids = set()
        monkeypatch.setattr(links, "canonicalize_url", lambda _: thread_ids.add(threading.get_ident()))
        measure_request(client, "https://e.org/" + "|" * 8000)
        assert thread_ids
        assert client.portal.call(threading.get_ident) not in thread_ids
