from tests.checks import get_view_badges
from tests.samples import make_post
from tests.services.scorer.test_worker import drain_scorer
from threadcred.services.desk import worker
from threadcred.services.scorer.worker import Scorer
from threadcred.stream.ingest.store import store_events

SOURCE_URL = "https://checks.example/bridge"


class DeskHarness:
    """A scorer and a desk worker that run only when `run_workers` is called."""

    def __init__(self, engine, site, model):
        self.engine, self.site = engine, site
        self.scorer, self.desk = Scorer(engine, model), worker.DeskWorker(engine, learning_enabled=False)

    def send_events(self, *events, **texts):
        store_events(self.engine, [*events, *(make_post(id_, text=text, author=id_) for id_, text in texts.items())])
        self.run_workers()

    def run_workers(self):
        drain_scorer(self.scorer)
        drain_scorer(self.desk)
        self.desk.refresh_queue()

    def post_verdict(self, story_id, rating="false", reviewer="ann", status=None, **fields):
        body = {"story_id": story_id, "rating": rating, "reason": "The council says so.", "url": SOURCE_URL} | fields
        return self.site.post(reviewer, "/v1/desk/verdicts", status, **body).get("id")

    def get_badges(self):
        return {badge["id"]: badge for badge in get_view_badges(self.engine)}

    def get_badge_overrides(self):
        return {id_: badge["level"] for id_, badge in self.get_badges().items() if badge["fact_check"]}

    def get_queue(self, **order):
        return [
            sorted(entry["members"])
            for entry in self.site.create_client("ann").get("/v1/desk/queue", params=order).json()
        ]
