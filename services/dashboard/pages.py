"""The dashboard's HTML routes."""

from fastapi import APIRouter, HTTPException, Request, Response

from threadcred.services.accounts.access import REQUIRE_ADMIN
from threadcred.services.badges import warning_switch
from threadcred.services.dashboard import problems, system_metrics, trends
from threadcred.services.runtime import heartbeats
from threadcred.services.scorer import leases, model_registry
from threadcred.services.stories import graph_layout, search, story_details
from threadcred.services.web.pages import render_page
from threadcred.services.web.requests import Database, IdOrUrl, NonNegativeInteger
from threadcred.stream.ingest import retry

routes = APIRouter(prefix="/ops", include_in_schema=False, dependencies=[REQUIRE_ADMIN])


@routes.get("")
def show_health(request: Request, connection: Database, span: trends.Span = "15m") -> Response:
    latest, recent_workers = system_metrics.read_latest_sample(connection), heartbeats.list_recent_workers(connection)
    return render_page(
        request,
        "health.html",
        problems=list(problems.find_problems(latest, recent_workers)),
        is_empty=not (latest and latest[1].levels),
        switch=warning_switch.get_switch(connection),
        workers=recent_workers,
        charts=trends.build_overview_charts(connection, span),
        span=span,
        spans=trends.SPANS,
    )


@routes.get("/stories")
def show_stories(request: Request, connection: Database, q: IdOrUrl = "") -> Response:
    summaries = search.search_stories(connection, q) if (q := q.strip()) else search.list_fastest_stories(connection)
    return render_page(request, "stories.html", q=q, stories=summaries)


@routes.get("/story")
def show_story(request: Request, connection: Database, id: IdOrUrl) -> Response:
    if not (story_view := story_details.read_story_view(connection, id)):
        raise HTTPException(404, "There is no such story. It may have been deleted.")
    return render_page(request, "story.html", story=story_view, layout=graph_layout.compute_layout(story_view))


@routes.get("/faults")
def show_errors(request: Request, connection: Database, page: NonNegativeInteger = 0) -> Response:
    dead_letter_rows, has_more = retry.get_newest_page(connection, page)
    quarantined = leases.list_quarantined_stories(connection)
    return render_page(
        request,
        "failures.html",
        dead_letters=dead_letter_rows,
        has_more=has_more,
        page=page,
        quarantined_stories=quarantined,
    )


@routes.get("/model")
def show_model(request: Request, connection: Database) -> Response:
    scorers = [
        worker for worker in heartbeats.list_recent_workers(connection) if worker.role == "scorer" and worker.is_working
    ]
    return render_page(
        request,
        "model.html",
        scorer=scorers[0] if scorers else None,
        learned_models=model_registry.list_trained_models(connection),
        drift=trends.compute_drift(connection),
        switch=warning_switch.get_switch(connection),
    )
