"""The files saved by each release must load completely. Never regenerate them: add a directory for a new release."""

import json
import lzma
from pathlib import Path

import pytest

from tests.checks import assert_same_badges, get_live_badges, get_view_badges, query_scalar
from tests.released.make import PASSWORD
from tests.samples import make_post
from tests.services.scorer.test_worker import drain_scorer
from threadcred.models.scoring.inference import Model
from threadcred.services.accounts import store as accounts
from threadcred.services.maintenance import backups
from threadcred.services.scorer.offline import score_stories
from threadcred.services.scorer.worker import Scorer
from threadcred.stream.database import connect
from threadcred.stream.graph.memory import build_stories
from threadcred.stream.ingest.store import store_events
from threadcred.stream.readers.files import read_path
from threadcred.stream.readers.payloads import read_document

RELEASES_DIRECTORY = Path(__file__).parent


@pytest.mark.parametrize("release", ["0.1.0.dev0", "0.1.0"])
def test_a_release_database_model_and_events_still_load(release, empty_database, tmp_path):
    directory, engine = RELEASES_DIRECTORY / release, connect(empty_database, worker=True)
    saved, events = json.loads((directory / "badges.json").read_bytes()), list(read_path(directory / "events.jsonl"))
    backups.restore_backup(engine, directory / "database.dump")
    assert {badge["id"]: badge for badge in get_view_badges(engine)} == {badge["id"]: badge for badge in saved}

    (tmp_path / "model").write_bytes(lzma.decompress((directory / "model.xz").read_bytes()))
    model = Model.load(tmp_path / "model", "cpu", "float32")

    def score_offline():
        return [badge.model_dump(mode="json") for badge in score_stories(model, build_stories(events))]

    assert_same_badges(
        [badge for badge in saved if not badge["fact_check"]],
        [badge for badge in score_offline() if badge["id"] not in get_override_levels(saved)],
    )
    store_events(engine, events)
    assert query_scalar(engine, "SELECT count(*) FROM changes") == 0
    # A reply is added to the sums that the release stored.
    events.append(make_post("new", "r", offset_seconds=99, author="someone"))
    store_events(engine, events[-1:])
    drain_scorer(Scorer(engine, model))
    assert_same_badges(get_live_badges(engine), score_offline())
    assert get_override_levels(get_view_badges(engine)) == get_override_levels(saved)
    if release != "0.1.0.dev0":
        assert get_override_levels(saved) == {"r": "checked_false", "copy": "matches_false"}
        with engine.connect() as connection:
            assert accounts.has_password(connection, "ann", PASSWORD)
    engine.dispose()


def get_override_levels(badges):
    return {badge["id"]: badge["level"] for badge in badges if badge["fact_check"]}


def test_an_event_of_a_later_format_is_kept_as_a_dead_letter():
    event = {"id": "x:1", "text": "hello", "created_at": "2024-01-01T00:00:00Z"}
    current_format, later_format = (
        next(read_document(json.dumps(event | {"threadcred_format": n}).encode())) for n in (1, 2)
    )
    assert (current_format.id, "upgrade" in later_format.reason) == ("x:1", True)
