import pytest
from sqlalchemy import text

from tests.checks import query_scalar
from tests.claims import CLAIM, COPY, DEBUNK, PARAPHRASE, UNRELATED
from tests.samples import make_post
from tests.services.scorer.test_worker import drain_scorer
from threadcred.models.matching import similarity
from threadcred.services.desk import worker
from threadcred.services.factchecks import claimreview
from threadcred.services.factchecks.fingerprints import compute_fingerprint
from threadcred.services.matcher.quotations import update_quotations
from threadcred.stream.database import metadata
from threadcred.stream.events import Delete
from threadcred.stream.ingest.store import store_events


def apply_changes(harness, *story_ids):
    with harness.engine.begin() as connection:
        connection.execute(text("SET LOCAL lock_timeout = '10s'"))
        update_quotations(connection, story_ids)


def find_tables_containing(harness, substring):
    query = "SELECT bool_or(strpos(record::text, :words) > 0) FROM {} record"
    return {name for name in metadata.tables if query_scalar(harness.engine, query.format(name), words=substring)}


def get_exported_claims(harness):
    return [review["claimReviewed"] for review in harness.site.create_client("ann").get("/v1/desk/fact-checks").json()]


@pytest.mark.parametrize(
    ("original", "copy", "expected"),
    [
        (CLAIM, f"@bob @cy {CLAIM.lower()}!!! https://t.example/z @dee", True),
        (f"RT @news: {CLAIM}. via @ann", f"\u201c{CLAIM.upper()}\u201d", True),
        ("The mayor's car wasn't taxed", "the mayors car - wasn\u2019t taxed...", True),
        ("@mayor stole the fund", "@bob @mayor stole the fund!", True),
        (CLAIM, f"{CLAIM}?", False),
        (CLAIM, f"\u274c {CLAIM}", False),
        (CLAIM, f"{CLAIM} #fake", False),
        (CLAIM, f"~~{CLAIM}~~", False),
        ("No vaccines are safe", "No, vaccines are safe", False),
        ("Prices rose 4.9% to -3", "Prices rose 4 9% to 3", False),
        ("@mayor stole the fund", "@clerk stole the fund", False),
        ("Police arrested @mayor", "Police arrested @clerk", False),
    ],
)
def test_a_fingerprint_matches_copies_only(original, copy, expected):
    assert compute_fingerprint(copy).matches_original(compute_fingerprint(original)) is expected


def test_the_caption_of_a_link_has_no_fingerprint():
    assert {compute_fingerprint(caption) for caption in ("Look at this https://a.example/1", "@ann", "...")} == {None}


def test_deleted_post_is_erased_without_worker_and_verdict_still_matches_copies(harness):
    harness.send_events(rated=CLAIM, paraphrase=PARAPHRASE)
    harness.post_verdict("rated", claim=CLAIM.lower())
    harness.run_workers()
    harness.site.create_client("ann").get("/desk/story?id=rated")
    store_events(harness.engine, [Delete("rated")])
    apply_changes(harness, "rated", "absent")
    assert find_tables_containing(harness, "collapsed") <= {"story_sums"}
    assert query_scalar(harness.engine, "SELECT count(vector) FROM verdicts") == 0
    assert query_scalar(harness.engine, "SELECT array_agg(story_id) FROM filed") == ["paraphrase"]
    assert get_exported_claims(harness) == [claimreview.WITHHELD_CLAIM]

    harness.desk = worker.DeskWorker(harness.engine, learning_enabled=False)
    harness.send_events(copy=f"@bob {COPY.upper()}", debunk=DEBUNK, question=f"{CLAIM}?")
    assert harness.get_badge_overrides() == {"paraphrase": "matches_false", "copy": "matches_false"}
    assert harness.get_badges()["copy"]["fact_check"]["claim"] is None
    harness.post_verdict(None, "true", claim=CLAIM)
    harness.run_workers()
    assert harness.get_badge_overrides() == {}


def test_erasure_does_not_wait_for_the_encoder_and_earlier_copies_are_still_matched(harness, monkeypatch):
    harness.send_events(rated=CLAIM, copy=COPY)
    harness.post_verdict("rated")
    original_embed = similarity.embed_texts

    def delete_while_embedding(encoder, texts):
        if CLAIM in texts:
            store_events(harness.engine, [Delete("rated")])
            apply_changes(harness, "rated")
        return original_embed(encoder, texts)

    monkeypatch.setattr(similarity, "embed_texts", delete_while_embedding)
    drain_scorer(harness.desk)
    assert query_scalar(harness.engine, "SELECT count(vector) + count(claim) FROM verdicts") == 0
    assert harness.get_badge_overrides()["copy"] == "matches_false"


def test_claim_written_by_reviewer_survives_post_deletion(harness):
    claim = "The Harbour Street bridge collapsed, killing 12"
    harness.send_events(rated=CLAIM)
    harness.post_verdict("rated", claim=claim)
    harness.send_events(Delete("rated"), later=PARAPHRASE)
    assert (harness.get_badge_overrides(), get_exported_claims(harness)) == ({"later": "matches_false"}, [claim])


def test_a_hidden_post_is_not_quoted_until_it_is_visible_again(harness):
    def get_quoted_claims():
        return {id_: badge["fact_check"]["claim"] for id_, badge in harness.get_badges().items() if badge["fact_check"]}

    harness.send_events(
        make_post("rated", text=CLAIM, author="poster"), make_post("other", text=UNRELATED, author="poster"), copy=COPY
    )
    harness.post_verdict("rated")
    harness.run_workers()
    query_scalar(harness.engine, "INSERT INTO visibility VALUES ('poster', true, 'suspended', true, now()) RETURNING 1")
    apply_changes(harness, "rated", "other")
    harness.post_verdict("other", "true")
    assert get_quoted_claims() == dict.fromkeys(["rated", "copy", "other"])
    harness.send_events(later=PARAPHRASE)
    assert get_quoted_claims() == dict.fromkeys(["rated", "copy", "other", "later"])
    assert get_exported_claims(harness) == [claimreview.WITHHELD_CLAIM] * 2

    query_scalar(harness.engine, "UPDATE visibility SET hidden = false RETURNING 1")
    apply_changes(harness, "rated", "other")
    assert get_quoted_claims() == {"rated": CLAIM, "copy": CLAIM, "later": CLAIM, "other": UNRELATED}
    assert get_exported_claims(harness) == [CLAIM, UNRELATED]
