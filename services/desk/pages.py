"""The desk's pages."""

from typing import Annotated, Any, get_args

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import Connection, text

from threadcred.services.accounts.access import REQUIRE_REVIEWER, Reviewer
from threadcred.services.desk import assignments, disputes, queue
from threadcred.services.desk.reviews import get_story_verdict
from threadcred.services.desk.routes import Ordered
from threadcred.services.factchecks import indexed_stories, verdicts
from threadcred.services.matcher import previews
from threadcred.services.runtime import heartbeats
from threadcred.services.stories import search, story_details
from threadcred.services.web.pages import render_page
from threadcred.services.web.requests import Database, IdOrUrl, LongText, NonNegativeInteger
from threadcred.stream import links
from threadcred.stream.events import MAX_COUNT

routes = APIRouter(prefix="/desk", include_in_schema=False, dependencies=[REQUIRE_REVIEWER])

OrderQuery = Annotated[Ordered, Depends()]

_VERDICT_MATCHES = text("""
    SELECT post.id, post.text, badge.level, detached, count(*) OVER () AS total
    FROM filed JOIN posts post ON post.id = filed.story_id JOIN shown_badges badge ON badge.id = post.id
    WHERE match_id = :id AND post.text IS NOT NULL AND (detached OR badge.ruling = 'matches_false')
    ORDER BY filed_at DESC LIMIT 200
""")


def _build_common_context(connection: Connection, reviewer: Reviewer) -> dict[str, Any]:
    return {
        "recent_verdict": verdicts.get_recent_verdict(connection, reviewer.name),
        "is_working": "desk" in heartbeats.get_working_roles(connection),
        "ratings": get_args(verdicts.Rating),
    }


@routes.get("")
def render_queue(request: Request, reviewer: Reviewer, connection: Database, order_query: OrderQuery) -> Response:
    entries, disputed = queue.list_entries(connection, order_query.order), disputes.list_most_disputed(connection)
    order = order_query.model_dump()
    return render_page(
        request,
        "queue.html",
        entries=entries,
        disputed=disputed,
        order=order,
        **_build_common_context(connection, reviewer),
    )


@routes.get("/story")
def render_review(
    request: Request, reviewer: Reviewer, connection: Database, order_query: OrderQuery, id: IdOrUrl = ""
) -> Response:
    if not id:  # no unassigned entry is left in the queue
        return RedirectResponse(f"/desk?strategy={order_query.strategy}&weigh={order_query.weigh}", 303)
    if not (story_view := story_details.read_story_view(connection, id)):
        raise HTTPException(404, "There is no such story. It may have been deleted.")
    text_version, standing_verdict = get_story_verdict(connection, id)
    return render_page(
        request,
        "review.html",
        story=story_view,
        wording=text_version,
        standing=standing_verdict,
        covering_verdict_id=verdicts.find_covering_verdict_id(connection, id),
        match=indexed_stories.get_match(connection, id),
        assignee=assignments.find_other_assignee(connection, reviewer.name, id),
        dispute=disputes.get_dispute(connection, id),
        preview=previews.request_preview(connection, story_view.root.text or "", id),
        order=order_query.model_dump(),
        **_build_common_context(connection, reviewer),
    )


@routes.get("/new")
def render_new_check(
    request: Request, reviewer: Reviewer, connection: Database, q: IdOrUrl = "", claim: LongText = ""
) -> Response:
    """`q` is the reviewer's initial query: an id, a URL, or a claim."""
    q = q.strip()
    appearance = q if links.is_http_url(q) else ""
    search_results = search.search_stories(connection, q) if q else []
    claim = claim or ("" if appearance or search.resolve_story_id(connection, q) else q[:2000])
    preview = previews.request_preview(connection, claim) if claim else None
    context = {"q": q, "claim": claim, "appearance": appearance, "search_results": search_results, "preview": preview}
    return render_page(request, "new_fact_check.html", 200, **context, **_build_common_context(connection, reviewer))


@routes.get("/verdict")
def render_verdict(request: Request, connection: Database, id: NonNegativeInteger) -> Response:
    if not (row := verdicts.get_verdict(connection, id)):
        raise HTTPException(404, "There is no such verdict.")
    return render_page(
        request, "verdict.html", verdict=row, matches=connection.execute(_VERDICT_MATCHES, {"id": id}).all()
    )


@routes.get("/history")
def render_history(request: Request, connection: Database, before: NonNegativeInteger = MAX_COUNT) -> Response:
    return render_page(
        request, "history.html", rows=verdicts.list_history(connection, before), page_size=verdicts.HISTORY_PAGE_SIZE
    )
