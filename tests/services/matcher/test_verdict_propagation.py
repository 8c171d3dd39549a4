"""Matching covers every story and every verdict, including those beyond the in-memory caches."""

from sqlalchemy import text

from tests.checks import query_scalar
from tests.claims import CLAIM, COPY, UNRELATED
from threadcred.services.dashboard import status
from threadcred.services.desk import worker
from threadcred.services.matcher import matching, story_index, verdict_index


def count_unindexed(harness):
    return query_scalar(harness.engine, f"SELECT unfiled FROM (SELECT {status.BACKLOG_COLUMNS}) backlogs")


def test_a_verdict_queues_more_than_20000_copies(harness, matching_models):
    copy_count = 20_100
    harness.send_events(rated=CLAIM)
    with harness.engine.begin() as connection:
        for table, key in (("badges", "id"), ("filed", "story_id")):
            connection.execute(
                text(f"""INSERT INTO {table} SELECT copy.* FROM {table} original, generate_series(1, {copy_count}) n,
                    json_populate_record(original, json_build_object('{key}', 'copy' || n)) copy""")
            )
    harness.post_verdict("rated")
    matching.Matcher(harness.engine, *matching_models, lambda: None).propagate_verdicts()
    assert count_unindexed(harness) == copy_count + 1


def test_stories_and_verdicts_beyond_the_caches_are_matched(harness, monkeypatch):
    monkeypatch.setattr(story_index, "CACHED_STORIES", 2)
    monkeypatch.setattr(verdict_index, "CACHED_VERDICTS", 1)
    for module in (story_index, verdict_index):
        monkeypatch.setattr(module, "PAGE_SIZE", 2)
    expected = {f"copy{number}": "matches_false" for number in range(7)}
    harness.send_events(**dict.fromkeys(expected, COPY))
    harness.post_verdict(None, claim=CLAIM)
    while count_unindexed(harness):
        harness.desk = worker.DeskWorker(
            harness.engine, learning_enabled=False
        )  # a scan must survive a restart at any page
        assert harness.desk.step()
    assert harness.get_badge_overrides() == expected

    for claim in (UNRELATED, "The zoo has lost a tiger"):
        harness.post_verdict(None, "true", claim=claim)
    harness.run_workers()
    harness.send_events(later=COPY)
    assert harness.get_badge_overrides() == expected | {"later": "matches_false"}
