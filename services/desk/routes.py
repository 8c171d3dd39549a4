"""The reviewers' API, used by the desk's pages and by clients with a token."""

from typing import Annotated, Any, Self

from fastapi import APIRouter, Depends, Request, Response
from pydantic import BaseModel, Field, model_validator

from threadcred.services.accounts.access import REQUIRE_REVIEWER, Admin, Reviewer
from threadcred.services.desk import assignments, disputes, queue, reviews
from threadcred.services.desk.queue import QueueOrder, Strategy, Weighting
from threadcred.services.desk.reviews import rate_claim, rate_story, set_detached
from threadcred.services.factchecks import claimreview, import_export, verdicts
from threadcred.services.factchecks.verdicts import Rating, Verdict
from threadcred.services.web.requests import Database, IdOrUrl, LongText, NonNegativeInteger
from threadcred.stream import addresses, links
from threadcred.stream.errors import InputError

MAX_REASONS_SHOWN = 10


class Ordered(BaseModel):
    strategy: Strategy = QueueOrder().strategy
    weigh: Weighting = QueueOrder().weigh

    @property
    def order(self) -> QueueOrder:
        return QueueOrder(self.strategy, self.weigh)


class Next(Ordered):
    after: IdOrUrl | None = Field(default=None, description="An entry to skip.")


class StoryId(BaseModel):
    id: Annotated[IdOrUrl, Field(max_length=links.MAX_URL_BYTES)]


class Detach(StoryId):
    detached: bool = True


class Held(BaseModel):
    id: str | None = Field(description="Null when the queue has nothing free.")


class Entry(BaseModel):
    story_id: str
    text: str
    members: list[str] = Field(description="The open stories that make this claim.")
    replies: int
    holder: str | None


class NewVerdict(BaseModel):
    rating: Rating
    reason: LongText = Field(default="", description="Readers see it. Any language.")
    url: LongText = Field(default="", description="The published check, or its source.")
    claim: LongText = Field(
        default="", description="What to match other stories by. By default, the story's own words."
    )
    story_id: IdOrUrl | None = None
    wording: IdOrUrl | None = Field(
        default=None, description="The version of the story that was read, to refuse an edit."
    )
    replaces: NonNegativeInteger | None = Field(
        default=None, description="The story's standing verdict, if it has one."
    )
    appearance: LongText = Field(
        default="", description="With no story_id: the URL of a post or article that makes the claim."
    )

    @model_validator(mode="after")
    def validate_reason_and_urls(self) -> Self:
        if self.rating != "inconclusive" and not (self.reason and self.url):
            raise InputError("a verdict needs a reason and a source link, unless it is inconclusive")
        if not all(links.is_http_url(url) for url in (self.url, self.appearance) if url):
            raise InputError("a link must start with http:// or https://")
        return self


class VerdictId(BaseModel):
    id: NonNegativeInteger


class Imported(BaseModel):
    added: int
    known: int
    skipped: int
    unrated: int = Field(description="Fact-checks kept with no verdict, as their rating is not understood.")
    reasons: str


async def _read_body(request: Request) -> bytes:
    return await request.body()


def build_router(publisher: str) -> APIRouter:
    """Each route's `name` fixes its OpenAPI operation id, which generated clients depend on."""
    routes = APIRouter(prefix="/v1/desk", tags=["desk"], dependencies=[REQUIRE_REVIEWER])

    @routes.get("/queue", name="entries", summary="The first entries, one for each claim")
    def list_entries(order_query: Annotated[Ordered, Depends()], connection: Database) -> list[Entry]:
        return [Entry(**row._mapping) for row in queue.list_entries(connection, order_query.order)]

    @routes.post("/next", name="take_next", summary="Hold the first entry that is free")
    def assign_next_entry(body: Next, reviewer: Reviewer, connection: Database) -> Held:
        return Held(id=queue.assign_next_entry(connection, reviewer.name, body.order, body.after))

    @routes.post("/hold", name="hold", status_code=204, summary="Hold a story, or keep holding it")
    def assign_story(body: StoryId, reviewer: Reviewer, connection: Database) -> None:
        assignments.assign_story(connection, reviewer.name, body.id)

    @routes.post("/verdicts", name="rate", summary="Publish a verdict on a story, or on a claim")
    def create_verdict(body: NewVerdict, reviewer: Reviewer, connection: Database) -> VerdictId:
        verdict = Verdict(body.rating, body.claim, body.reason, body.url, publisher)
        if body.story_id:
            story_fields = body.story_id, body.wording, body.replaces
            return VerdictId(id=rate_story(connection, reviewer.name, verdict, *story_fields))
        story_ids = addresses.list_story_ids(body.appearance)
        return VerdictId(id=rate_claim(connection, reviewer.name, verdict, story_ids))

    @routes.post("/undo", name="undo", status_code=204, summary="Take a verdict back, with all its matches")
    def undo_verdict(body: VerdictId, reviewer: Reviewer, connection: Database) -> None:
        reviews.undo_verdict(connection, reviewer.name, body.id, is_admin=reviewer.role == "admin")

    @routes.post(
        "/detach",
        name="detach",
        status_code=204,
        summary="Say that a story does not repeat the claim it was matched to",
    )
    def detach_story(body: Detach, reviewer: Reviewer, connection: Database) -> None:
        set_detached(connection, reviewer.name, body.id, detached=body.detached)

    @routes.post("/dismiss", name="dismiss", status_code=204, summary="Close a story's disputes, and leave its badge")
    def dismiss_disputes(body: StoryId, reviewer: Reviewer, connection: Database) -> None:
        if disputes.close_dispute(connection, body.id):
            verdicts.record_history(connection, reviewer.name, "dismissed the disputes of", story_id=body.id)

    @routes.get(
        "/fact-checks",
        name="export",
        summary="The desk's own verdicts, as ClaimReview",
        response_model=list[dict[str, Any]],
    )
    def export_checks(connection: Database) -> Response:
        return Response(claimreview.dump_json(import_export.export_checks(connection)), media_type="application/json")

    @routes.post(
        "/fact-checks",
        name="import_",
        summary="Import up to 1 MB of ClaimReview",
        openapi_extra={"requestBody": {"content": {"application/json": {"schema": {}}}}},
    )
    def import_checks(data: Annotated[bytes, Depends(_read_body)], admin: Admin, connection: Database) -> Imported:
        added, known, skipped, unrated = import_export.import_checks(
            connection, admin.name, claimreview.parse_checks(data)
        )
        reasons = "; ".join(f"{reason} ({count})" for reason, count in skipped.most_common(MAX_REASONS_SHOWN))
        return Imported(added=added, known=known, skipped=skipped.total(), unrated=unrated.total(), reasons=reasons)

    return routes
