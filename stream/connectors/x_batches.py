"""X's batch compliance jobs, which report the sent posts that have been deleted, hidden or made visible again."""

import asyncio
import logging
import time
from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec

from threadcred.stream.connectors.thread_tracking import ThreadFollower
from threadcred.stream.connectors.x_api import Api, to_native_id
from threadcred.stream.errors import InputError
from threadcred.stream.events import Delete, Hide, Item, Unreadable
from threadcred.stream.readers.platforms.x_compliance import WITHHELD, BatchResult

log = logging.getLogger(__name__)

COMPLIANCE_SECONDS = 12 * 3600  # X's terms allow a day
RETRY_SECONDS = 3600
IDLE_SECONDS = 5.0


async def run_compliance_jobs(api: Api, follower: ThreadFollower) -> None:
    state = follower.state
    while True:
        if time.time() > state.get_value("complied", 0) + COMPLIANCE_SECONDS and (ids := follower.get_sent_ids("id")):
            started_at, hidden = datetime.now(UTC), follower.get_hidden_posts()
            try:
                results = await _run_job(api, "\n".join(map(to_native_id, ids)).encode())
            except InputError as error:
                log.warning("%s; posts deleted on X stay here until a later job succeeds", error)
                state.set_value("complied", time.time() - COMPLIANCE_SECONDS + RETRY_SECONDS)
                continue
            follower.process_items(_get_changes(list(_read_results(results, started_at)), hidden, started_at))
            state.set_value("complied", time.time())
        await asyncio.sleep(IDLE_SECONDS)


async def _run_job(api: Api, native_ids: bytes) -> bytes:
    job = (await api.call_endpoint("POST compliance/jobs", json={"type": "tweets"}))["data"]
    await api.transfer_file("PUT", job["upload_url"], native_ids)
    while (job := (await api.call_endpoint("GET compliance/jobs", f"/{job['id']}"))["data"])["status"] != "complete":
        if job["status"] in ("failed", "expired"):
            raise InputError(f"X's compliance job {job['status']}")
    return await api.transfer_file("GET", job["download_url"])


def _read_results(results: bytes, started_at: datetime) -> Iterator[Item]:
    for line in filter(bytes.strip, results.splitlines()):
        try:
            yield msgspec.json.decode(line, type=BatchResult).to_event(started_at)
        except (msgspec.DecodeError, UnicodeDecodeError, InputError) as error:
            yield Unreadable(line, f"not a compliance result: {error}")


def _get_changes(items: list[Item], hidden: set[tuple[str, str]], started_at: datetime) -> Iterator[Item]:
    """Yield the `items` that change state, and unhide each pair in `hidden` that the job no longer lists.

    `hidden` holds the (post id, reason) pairs from before the job.
    """
    yield from (item for item in items if not (isinstance(item, Hide) and (item.hide, item.reason) in hidden))
    if not any(isinstance(item, Unreadable) for item in items):  # an unreadable line could list any hidden post
        listed = {(item.hide, item.reason) for item in items if isinstance(item, Hide)}
        deleted = {item.delete for item in items if isinstance(item, Delete)}
        for id_, reason in sorted(hidden - listed):
            if reason != WITHHELD and id_ not in deleted:  # no job reports on withholding
                yield Hide(id_, hidden=False, reason=reason, updated_at=started_at)
