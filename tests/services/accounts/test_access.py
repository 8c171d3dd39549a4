import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
import schemathesis
from fastapi.routing import iter_route_contexts
from fastapi.testclient import TestClient
from hypothesis import HealthCheck, Phase, given, settings
from starlette.routing import Mount
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from tests.checks import query_scalar, run_cli
from tests.extension.server import serve_app
from tests.services.api.test_api import publish_badge
from tests.site import Site
from threadcred.services.accounts import routes as accounts
from threadcred.services.accounts import store
from threadcred.services.web.limits import RateLimiter, get_client_key

PUBLIC_PATHS = {
    "/", "/login", "/v1/login", "/static", "/docs", "/docs/oauth2-redirect", "/openapi.json", "/healthz", "/readyz",
    "/v1/feed", "/v1/badges", "/v1/buckets/{prefixes}", "/v1/reasons", "/v1/disputes",
}  # fmt: skip
ANY_ROLE_PATHS = {"/home", "/accounts", "/v1/logout", "/v1/password"}


def list_private_routes(app):
    routes = list(iter_route_contexts(app.routes))
    assert {route.path for route in routes} >= PUBLIC_PATHS
    assert [route.path for route in app.routes if isinstance(route, Mount)] == ["/static"]
    return [(method, route.path) for route in routes if route.path not in PUBLIC_PATHS for method in route.methods]


def create_session(site, name):
    client = site.create_client()
    assert client.post("/v1/login", json={"name": name, "password": site.secrets[name].password}).status_code == 204
    return client, re.search('name="csrf" content="(.*?)"', client.get("/accounts").text)[1]


def test_only_public_routes_respond_without_credentials(site):
    routes = list_private_routes(site.app)
    assert len(routes) > 30
    anonymous_client, invalid_client = site.create_client(), site.create_client()
    invalid_client.headers["Authorization"] = "Bearer guess"
    invalid_client.cookies["threadcred_80"] = "guess"
    for method, path in routes:
        statuses = [client.request(method, path, json={}).status_code for client in (anonymous_client, invalid_client)]
        assert statuses == [401, 401], path
    assert anonymous_client.get("/ops", headers={"Accept": "text/html"}).headers["Location"] == "/login"


@pytest.mark.parametrize(("name", "allowed_prefixes"), [("ann", ("/desk", "/v1/desk")), ("watcher", ("/metrics",))])
def test_a_role_can_access_only_its_own_routes(site, name, allowed_prefixes):
    for method, path in list_private_routes(site.app):
        is_allowed = path in ANY_ROLE_PATHS or (
            path.startswith(allowed_prefixes) and (method, path) != ("POST", "/v1/desk/fact-checks")
        )
        assert (site.create_client(name).request(method, path, json={}).status_code != 403) == is_allowed, (
            method,
            path,
        )


def test_a_write_requires_the_csrf_token_as_well_as_the_cookie(site):
    client, csrf = create_session(site, "root")
    _, other_csrf = create_session(site, "ann")
    for method, path in list_private_routes(site.app):
        for headers in ({}, {"X-CSRF-Token": other_csrf}) if method != "GET" else ():
            assert client.request(method, path, json={}, headers=headers).status_code == 403, path
    assert client.post("/v1/ops/warnings", json={"withdrawn": True}, headers={"X-CSRF-Token": csrf}).status_code == 204
    # The content types that a cross-site form can send.
    body = f'{{"name": "root", "password": "{site.secrets["root"].password}"}}'
    for headers in ({"Content-Type": "text/plain"}, {}):
        assert site.create_client().post("/v1/login", content=body, headers=headers).status_code == 422


@pytest.mark.parametrize("cause", ["logout", "expiry", "disable", "reset", "password"])
def test_a_session_is_invalidated(site, cause):
    client, csrf = create_session(site, "ann")
    cookies = dict(client.cookies)
    if cause == "logout":
        client.post("/v1/logout", headers={"X-CSRF-Token": csrf})
    elif cause == "expiry":
        query_scalar(site.engine, "UPDATE sessions SET expires_at = now() RETURNING 1")
    elif cause == "password":
        site.post("ann", "/v1/password", 401, old="not the old one", new="a longer password")
        site.post("ann", "/v1/password", old=site.secrets["ann"].password, new="a longer password")
        site.post(None, "/v1/login", name="Ann", password="a longer password")
    else:
        site.post("root", f"/v1/accounts/{cause}", name="ann")
        assert site.create_client("ann").get("/desk").status_code == 401
    assert TestClient(site.app, cookies=cookies).get("/desk").status_code == 401


def test_secrets_are_random_and_not_stored(site):
    client, _ = create_session(site, "root")
    login = {"name": "root", "password": site.secrets["root"].password}
    cookie = TestClient(site.app, "https://testserver").post("/v1/login", json=login).headers["Set-Cookie"].lower()
    assert all(flag in cookie for flag in ("httponly", "samesite=lax", "secure"))
    stored = query_scalar(
        site.engine, "SELECT (SELECT json_agg(a) FROM accounts a)::text || json_agg(s) FROM sessions s"
    )
    secrets = [
        *(secret for account_secrets in site.secrets.values() for secret in account_secrets[1:]),
        *client.cookies.values(),
    ]
    assert len(set(secrets)) == 9
    assert not any(secret in stored or secret.encode().hex() in stored for secret in secrets)
    with site.engine.begin() as connection:
        assert store.add_initial_admin(connection) is None


def test_failed_logins_are_rate_limited(engine, shared_servers, monkeypatch):
    monkeypatch.setattr(accounts, "MAX_FAILED_LOGINS_PER_HOUR", 15)
    site = Site(engine, shared_servers.cluster)

    def attempt_login(address, name="ann", password="guess"):
        return (
            site.create_client(address=address).post("/v1/login", json={"name": name, "password": password}).status_code
        )

    assert [attempt_login("192.0.2.1", "bob", site.secrets["bob"].password) for _ in range(12)] == [204] * 12
    assert [attempt_login("192.0.2.1") for _ in range(11)] == [401] * 10 + [429]
    assert attempt_login("192.0.2.1", password=site.secrets["ann"].password) == 429
    assert [attempt_login(f"192.0.2.{n}") for n in range(2, 8)] == [401] * 5 + [429]


def test_the_rate_limit_uses_the_forwarded_address_only_from_a_trusted_proxy(engine, shared_servers):
    app = ProxyHeadersMiddleware(Site(engine, shared_servers.cluster, rate_limit=3).app, "127.0.0.1")

    def get_status_codes(peer, *forwarded):
        client = TestClient(app, client=(peer, 1))
        return [client.get("/healthz", headers={"X-Forwarded-For": header}).status_code for header in forwarded]

    same_client = [f"10.0.0.{n}, 192.0.2.1" for n in range(4)]
    assert get_status_codes("127.0.0.1", *same_client, "192.0.2.2") == [200, 200, 200, 429, 200]
    assert get_status_codes("198.51.100.1", "192.0.2.3", "192.0.2.4", "127.0.0.1", "192.0.2.5") == [200, 200, 200, 429]
    assert get_status_codes("127.0.0.1", *[""] * 5) == [200] * 5
    assert get_client_key({"client": ("2001:db8::1", 1)}) == get_client_key({"client": ("2001:db8::2", 1)})


def test_a_rate_limit_resets_after_its_window():
    limiter = RateLimiter(1, 0)
    assert [limiter.acquire("key") for _ in range(3)] == [None] * 3


def test_the_cli_adds_and_disables_accounts(site, empty_database):
    output = run_cli("accounts", "add", "Cy", "--role", "monitor", "--database-url", empty_database).stdout
    headers = {"Authorization": f"Bearer {output.split()[-1]}"}
    assert site.create_client().get("/metrics", headers=headers).status_code == 200
    assert "already" in run_cli("accounts", "add", "cy", "--database-url", empty_database, check=False).stderr
    run_cli("accounts", "disable", "cy", "--database-url", empty_database)
    assert site.create_client().get("/metrics", headers=headers).status_code == 401


def test_schemathesis_finds_no_server_error(site):
    publish_badge(site.engine)
    headers = site.create_client("root").headers
    with serve_app(site.app) as url:
        operations = [
            result.ok() for result in schemathesis.openapi.from_url(f"{url}/openapi.json").get_all_operations()
        ]
        assert len(operations) > 25
        for operation in operations:
            if operation.path == "/readyz":  # 503 is expected, as this test has no workers
                continue
            cases = operation.as_strategy() | operation.as_strategy(schemathesis.GenerationMode.NEGATIVE)

            @given(cases)
            @settings(
                max_examples=15,
                derandomize=True,
                database=None,
                deadline=None,
                phases=[Phase.generate],
                suppress_health_check=list(HealthCheck),
            )
            def check_response(case):
                response = case.call(headers={"Authorization": headers["Authorization"]})
                assert response.status_code < 500, (case.operation.label, case.body, case.query)

            check_response()


@pytest.mark.parametrize("malformed", ["a\x00b", "\ud800", "'; --", "9" * 30, "-1", "http://[", "%", "x" * 5000, "😀"])
def test_no_page_fails_on_a_malformed_query(site, malformed):
    query = "&".join(f"{name}={malformed}" for name in ("q", "id", "claim", "page", "before", "span", "strategy"))
    client = site.create_client("root")
    for part in query.encode(errors="surrogatepass").split(b"&"):
        name, _, value = part.partition(b"=")
        for path in (path for method, path in list_private_routes(site.app) if method == "GET"):
            assert client.get(f"{path}?{name.decode()}={''.join(f'%{byte:02x}' for byte in value)}").status_code < 500


def test_concurrent_requests_beyond_the_pool_size_all_succeed(site):
    async def send_requests(url):
        headers = {"Authorization": f"Bearer {site.secrets['ann'].token}"}
        async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=120) as client:
            return await asyncio.gather(*(client.get(f"{url}/v1/desk/queue") for _ in range(100)))

    with serve_app(site.app) as url, ThreadPoolExecutor(1) as pool:
        assert {response.status_code for response in pool.submit(asyncio.run, send_requests(url)).result()} == {200}
