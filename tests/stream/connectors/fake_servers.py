"""Fake Bluesky and X servers on localhost, which respond as each service's documentation specifies."""

import asyncio
import json
from collections import defaultdict
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from aiohttp.test_utils import TestServer


@asynccontextmanager
async def serve_app(make_app):
    async with TestServer(make_app(), host="127.0.0.1") as server:
        yield str(server.make_url(""))


class FakeService:
    def __init__(self):
        self.requests = []
        self.error_responses = defaultdict(list)  # by path: responses to return before the normal one

    def is_authorized(self, request):
        return True

    def create_app(self):
        @web.middleware
        async def record_request(request, handler):
            self.requests.append((request.path, request.query))
            if not self.is_authorized(request):
                return web.json_response({"title": "Unauthorized"}, status=401)
            return (
                self.error_responses[request.path].pop(0)
                if self.error_responses[request.path]
                else await handler(request)
            )

        app = web.Application(middlewares=[record_request])
        app.add_routes(self.get_routes())
        return app

    def get_queries(self, path_suffix):
        """Return the query of each request whose path ends with `path_suffix`, which must match a route."""
        assert any(route.path.endswith(path_suffix) for route in self.get_routes()), f"no route ends with {path_suffix}"
        return [query for path, query in self.requests if path.endswith(path_suffix)]


class FakeBluesky(FakeService):
    def __init__(self, frames=()):
        super().__init__()
        self.frames, self.handles, self.posts = list(frames), {}, {}
        self.opted_out, self.honors_size_limit = set(), True

    def get_routes(self):
        return [
            web.get("/subscribe", self.handle_subscription),
            web.get("/xrpc/network.bsky.jetstream.subscribeEvents", self.handle_subscription),
            web.get("/xrpc/app.bsky.actor.getProfiles", self.get_profiles),
            web.get("/xrpc/app.bsky.feed.getPosts", self.get_posts),
        ]

    async def handle_subscription(self, request):
        """Send the matching frames, and then close the connection."""
        socket = web.WebSocketResponse(protocols=["xrpc.v1.json"])
        await socket.prepare(request)
        query = request.query
        collections = query.getall("wantedCollections", ()) or query.getall("collections")
        size_limit = self.honors_size_limit and int(query.get("maxMessageSizeBytes", 0))
        with suppress(ConnectionError):
            for frame in self.frames:
                commit, data = frame.get("commit") or frame.get("payload", {}), json.dumps(frame)
                is_selected = commit.get("collection") in (None, *collections) and not 0 < size_limit < len(data)
                if is_selected and frame.get("time_us", 10**18) >= int(query.get("cursor", 0)):
                    await socket.send_str(data)
        await socket.close()
        return socket

    async def get_profiles(self, request):
        actors = request.query.getall("actors")
        if len(actors) > 25 or "did:plc:malformed" in actors:
            raise web.HTTPBadRequest
        profiles = [{"did": did, "handle": handle} for did, handle in self.handles.items() if {did, handle} & {*actors}]
        for profile in profiles:
            profile["labels"] = [{"val": "!no-unauthenticated"}] * (profile["did"] in self.opted_out)
        return web.json_response({"profiles": profiles})

    async def get_posts(self, request):
        if len(uris := request.query.getall("uris")) > 25:
            raise web.HTTPBadRequest
        return web.json_response({"posts": [self.posts[uri] for uri in uris if uri in self.posts]})


SIGNED_PATH = "/file?credential=x%40example%2F2024"


class FakeX(FakeService):
    def __init__(self):
        super().__init__()
        self.stream_bodies = []  # the response body of each successive stream connection
        self.rules = {"0": {"id": "0", "value": "somebody else's", "tag": "other"}}
        self.archive, self.batch_results, self.uploaded = [], [], ""

    def get_routes(self):
        return [
            web.get("/2/tweets/search/stream", self.stream_posts),
            web.route("*", "/2/tweets/search/stream/rules", self.handle_rules),
            web.get("/2/tweets/search/recent", self.search_posts),
            web.get("/2/tweets", self.get_posts),
            web.get("/2/users/by", self.get_users),
            web.route("*", "/2/compliance/jobs{rest:.*}", self.handle_job),
            web.route("*", "/file", self.handle_file),
        ]

    def is_authorized(self, request):
        return not request.path.startswith("/2/") or request.headers.get("Authorization") == "Bearer token"

    async def stream_posts(self, request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(self.stream_bodies.pop(0) if self.stream_bodies else b"\r\n")
        await asyncio.sleep(1)
        return response

    async def handle_rules(self, request):
        if request.method == "GET":
            return web.json_response({"data": list(self.rules.values())})
        body = await request.json()
        added = [rule | {"id": f"{len(self.requests)}-{index}"} for index, rule in enumerate(body.get("add", ()))]
        self.rules |= {rule["id"]: rule for rule in added}
        for id_ in body.get("delete", {}).get("ids", ()):
            del self.rules[id_]
        return web.json_response({"data": added})

    async def search_posts(self, request):
        query, index = request.query["query"], int(request.query.get("next_token", 0))
        terms = query.split()
        matches = [
            post
            for post in self.archive
            if f"conversation_id:{post['conversation_id']}" in terms or f'"{post["text"]}"' in query
        ]
        return web.json_response(
            {"data": matches[index : index + 1], "meta": {"next_token": str(index + 1)} if matches[index + 1 :] else {}}
        )

    async def get_posts(self, request):
        post_ids = request.query["ids"].split(",")
        return web.json_response({"data": [post for post in self.archive if post["id"] in post_ids]})

    async def get_users(self, request):
        is_requested = "desk" in request.query["usernames"].lower().split(",")
        return web.json_response({"data": [{"id": "99", "username": "Desk"}] if is_requested else []})

    async def handle_job(self, request):
        file_url = f"{request.url.origin()}{SIGNED_PATH}"
        status = "complete" if self.uploaded else "created"
        return web.json_response(
            {"data": {"id": "1", "status": status, "upload_url": file_url, "download_url": file_url}}
        )

    async def handle_file(self, request):
        assert ("Authorization" in request.headers, request.raw_path) == (False, SIGNED_PATH)
        self.uploaded = await request.text() or self.uploaded
        lines = [result for result in self.batch_results if result["id"] in self.uploaded.splitlines()]
        return web.Response(text="\n".join(map(json.dumps, lines)))
