"""Reviewers' actions on verdicts. An action that is not allowed raises InputError with a message for the reviewer."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, Row

from threadcred.services.badges import match_queue
from threadcred.services.desk import assignments, disputes
from threadcred.services.factchecks import badge_overrides, indexed_stories, verdicts
from threadcred.services.factchecks.fingerprints import compute_fingerprint
from threadcred.services.factchecks.verdicts import Verdict
from threadcred.stream.errors import InputError
from threadcred.stream.graph import story_queries


def get_story_verdict(connection: Connection, story_id: str) -> tuple[str, Row[Any] | None]:
    """Return the text version of `story_id`, and its standing verdict if it has one."""
    story = story_queries.get_root_text(connection, story_id)
    return story.version if story else "", verdicts.get_standing_verdict(connection, story_id)


def rate_story(
    connection: Connection,
    reviewer: str,
    verdict: Verdict,
    story_id: str,
    text_version: str | None,
    replaces: int | None,
) -> int:
    """Store `verdict` on `story_id`, and return its id. A claim that is empty or copies the story is a quotation.

    `text_version` and `replaces` are the text version and the standing verdict's id that the reviewer saw.
    """
    assignments.assign_story(connection, reviewer, story_id)  # also serializes reviewers' writes
    # The lock makes a concurrent deletion commit after this verdict, so that its erasure finds the quotation.
    if not (story := story_queries.get_root_text(connection, story_id, lock=True)):
        raise InputError("there is no such story; it may have been deleted")
    if text_version not in (None, story.version):
        raise InputError("the story has been edited since you opened it; reload the page")
    if (standing := verdicts.get_standing_verdict(connection, story_id)) and standing.id != replaces:
        raise InputError(f"{standing.reviewer} has rated this story {standing.rating} meanwhile; reload the page")
    extra_columns = {"story_id": story_id, "wording": story.version, "replaces": standing and standing.id}
    fingerprint = compute_fingerprint(story.text)
    is_quotation = not verdict.claim or (fingerprint is not None and fingerprint == compute_fingerprint(verdict.claim))
    extra_columns["quotation_hidden"] = is_quotation and not story.is_quotable
    verdict_id = verdicts.insert_verdict(
        connection,
        reviewer,
        verdict._replace(claim=verdict.claim or story.text),
        [story_id],
        is_quotation,
        extra_columns,
    )
    if standing:
        verdicts.set_state(connection, [standing.id], "replaced")
    disputes.close_dispute(connection, story_id)
    assignments.release_assignment(connection, reviewer)
    return verdict_id


def rate_claim(connection: Connection, reviewer: str, verdict: Verdict, story_ids: Collection[str]) -> int:
    """Store a verdict on a claim that the reviewer typed. Its `story_ids` need not have been ingested yet."""
    if not verdict.claim:
        raise InputError("a verdict needs a story or a claim")
    return verdicts.insert_verdict(connection, reviewer, verdict, story_ids, False, {})


def undo_verdict(connection: Connection, account: str, verdict_id: int, *, is_admin: bool) -> None:
    """Undo verdict `verdict_id`, and restore the verdict that it replaced, if any."""
    assignments.lock_assignments(connection)
    verdict = verdicts.get_verdict(connection, verdict_id)
    if not verdict or verdict.state != "standing":
        raise InputError("that verdict does not stand, so it cannot be undone")
    if verdict.reviewer != account and not is_admin:
        raise InputError("only an admin can undo a verdict that is not their own; you can rate the story again")
    verdicts.set_state(connection, [verdict_id], "undone")
    if verdict.replaces:
        verdicts.set_state(connection, [verdict.replaces], "standing")
    verdicts.record_history(connection, account, "undid", verdict_id, verdict.story_id)


def set_detached(connection: Connection, reviewer: str, story_id: str, *, detached: bool) -> None:
    """Detach or reattach `story_id`. A detached story matches no claim until its text changes."""
    if not (row := indexed_stories.set_detached(connection, story_id, detached=detached)):
        raise InputError("this story is not matched to a claim" if detached else "this story is not detached")
    badge_overrides.update_badge_overrides(connection, [story_id])
    match_queue.enqueue_stories(connection, [story_id])
    disputes.close_dispute(connection, story_id)
    verdicts.record_history(connection, reviewer, "detached" if detached else "attached again", row.match_id, story_id)
