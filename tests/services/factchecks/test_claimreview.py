import hashlib
import json
from importlib import import_module

import pytest
from alembic.operations import Operations
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text

from tests.checks import query_scalar, run_cli
from tests.claims import CLAIM, DEBUNK, PARAPHRASE, UNRELATED
from tests.samples import make_post
from threadcred.services.factchecks import claimreview, import_export
from threadcred.services.factchecks.verdicts import Verdict
from threadcred.stream.events import Article, Delete

URL = "https://checks.example/1"


def build_review(rating="False", url=URL, claim=CLAIM, appearance_urls=()):
    return {
        "@type": "ClaimReview",
        "url": url,
        "claimReviewed": claim,
        "author": {"@type": "Organization", "name": "Checks"},
        "reviewRating": {"alternateName": rating, "ratingValue": 3},
        "itemReviewed": {
            "@type": "Claim",
            "appearance": [{"url": appearance_url} for appearance_url in appearance_urls],
        },
    }


def parse_document(value):
    return list(claimreview.parse_checks(value.encode() if isinstance(value, str) else json.dumps(value).encode()))


def import_reviews(harness, *reviews):
    response = harness.site.create_client("root").post("/v1/desk/fact-checks", json=reviews)
    harness.run_workers()
    return [response.json()[key] for key in ("added", "known", "skipped")]


@pytest.mark.parametrize(
    "document",
    [
        build_review(),
        [build_review()],
        {"@graph": [{"@type": "WebPage"}, build_review()]},
        {"@type": "DataFeed", "dataFeedElement": [{"item": [build_review()]}, {"item": None}]},
        build_review()
        | {"@type": ["ClaimReview"], "claimReviewed": [{"@value": CLAIM}], "author": [build_review()["author"]]},
        {
            "claims": [
                {
                    "text": CLAIM,
                    "claimReview": [{"publisher": {"name": "Checks"}, "url": URL, "textualRating": "False"}],
                }
            ]
        },
        f"\ufeff\r\n{json.dumps(build_review())}\r\n\r\n{{}}\r\n",
        f'<!doctype html><p>Text<script type="application/ld+json">{json.dumps(build_review())}</script>',
    ],
)
def test_every_layout_gives_the_same_check(document):
    assert parse_document(document) == [(Verdict("false", CLAIM, "False", URL, "Checks"), [])]


def test_invalid_entry_yields_its_error():
    assert parse_document([build_review(url="javascript:1"), build_review(claim=" ")]) == [
        "no http or https url",
        "no claimReviewed",
    ]
    for invalid_json in ('{"a": ', "[" * 100_000):
        with pytest.raises(ValueError, match="not JSON"):
            parse_document(invalid_json)


def test_imported_checks_apply_to_earlier_and_later_stories(harness):
    article = "https://news.example/bridge"
    harness.send_events(again=PARAPHRASE, debunk=DEBUNK)
    appearance_urls = ["https://twitter.com/ann/status/7?s=20", f"{article}?utm_source=x", "https://news.example/", URL]
    assert import_reviews(
        harness,
        build_review(appearance_urls=appearance_urls),
        build_review(appearance_urls=appearance_urls),
        build_review("Hmm", claim=""),
    ) == [1, 0, 1]
    assert harness.get_badge_overrides() == {"again": "matches_false"}
    review_page = Article(URL, "We checked this. It is false.", CLAIM)
    harness.send_events(
        Article(article, "It fell.", "Look"),
        Article("https://news.example/", "All the news"),
        review_page,
        **{"x:7": "Look at this"},
    )
    assert harness.get_badge_overrides() == {"again": "matches_false", "x:7": "checked_false", article: "checked_false"}
    assert harness.get_badges()["again"]["fact_check"]["publisher"] == "Checks"

    assert import_reviews(harness, build_review(appearance_urls=appearance_urls)) == [0, 1, 0]
    assert import_reviews(
        harness, build_review("True", "https://others.example/1", appearance_urls=appearance_urls[:1])
    ) == [1, 0, 0]
    assert harness.get_badge_overrides() == {article: "checked_false"}
    assert import_reviews(harness, build_review("True", appearance_urls=appearance_urls)) == [1, 0, 0]
    assert harness.get_badge_overrides() == {"x:7": "checked_true", article: "checked_true"}


def test_export_and_import_round_trip(harness, empty_database, tmp_path):
    harness.send_events(**{"x:7": CLAIM, "own:1": UNRELATED, "own:2": "The zoo has lost a tiger"})
    ids = [
        harness.post_verdict("x:7"),
        harness.post_verdict("own:1", "satire"),
        harness.post_verdict("own:2", "inconclusive"),
    ]
    before = harness.get_badges()
    (tmp_path / "out.json").write_text(run_cli("fact-checks", "export", "--database-url", empty_database).stdout)
    for id_ in ids:
        harness.site.post("ann", "/v1/desk/undo", id=id_)
    with harness.engine.connect() as connection:
        assert list(import_export.export_checks(connection)) == []
    assert (
        "Added 2;" in run_cli("fact-checks", "import", tmp_path / "out.json", "--database-url", empty_database).stdout
    )
    assert harness.get_badges() == before
    assert (
        query_scalar(harness.engine, "SELECT action FROM history ORDER BY id DESC LIMIT 1") == "imported 2 fact-checks"
    )


def test_an_invalid_block_does_not_hide_a_pages_fact_check():
    blocks = ['{"@type": "BreadcrumbList", "items": [1,]}', json.dumps(build_review()), '{"@type": "ClaimReview",}']
    error, check = parse_document("".join(f'<script type="application/LD+json">{block}</script>' for block in blocks))
    assert ("not valid JSON" in error, check.verdict.claim) == (True, CLAIM)


def test_entities_are_decoded_and_no_appearance_is_dropped():
    appearances = [f"https://x.com/ann/status/{number}" for number in range(150)]
    [check] = parse_document(
        build_review("F&#97;lse", f"{URL}?a=1&copy=2", "Bob&#8217;s caf&eacute; &amp;amp; bar", appearances)
    )
    assert check.verdict == Verdict("false", "Bob\u2019s caf\u00e9 & bar", "False", f"{URL}?a=1&copy=2", "Checks")
    assert len(check.story_ids) == len(appearances)


def test_stored_entities_are_migrated_without_causing_duplicates(engine):
    claim = "Fish &amp; chips are banned"
    with engine.begin() as connection:
        connection.execute(
            text("""INSERT INTO verdicts (rating, claim, quotes, reason, url, publisher, key)
                VALUES ('false', :claim, false, 'False', :url, 'Checks', :key)"""),
            {"claim": claim, "url": URL, "key": hashlib.sha256(f"{URL} {claim}".encode()).hexdigest()},
        )
        with Operations.context(MigrationContext.configure(connection)):
            import_module("threadcred.migrations.versions.0003_erasure_and_fact_checks").decode_imported_text()
        assert import_export.import_checks(connection, "root", parse_document(build_review(claim=claim)))[:2] == (0, 1)
    assert query_scalar(engine, "SELECT claim FROM verdicts") == "Fish & chips are banned"


def test_appearances_accumulate_and_the_latest_rating_wins(harness):
    def build_entry(rating, day, number):
        dates = {"datePublished": f"2027-01-{day:02}"} if day else {}
        return build_review(rating, appearance_urls=[f"https://x.com/ann/status/{number}"]) | dates

    harness.send_events(**{f"x:{number}": f"Photo number {number}" for number in range(1, 5)})
    assert import_reviews(harness, build_entry("True", 5, 1), build_entry("False", 2, 2)) == [1, 0, 0]
    assert import_reviews(harness, build_entry("True", 7, 3)) == [1, 0, 0]
    assert import_reviews(harness, build_entry("False", 6, 1)) == [0, 1, 0]
    assert harness.get_badge_overrides() == dict.fromkeys(["x:1", "x:2", "x:3"], "checked_true")
    assert import_reviews(harness, build_entry("Misleading", 8, 4)) == [1, 0, 0]
    assert harness.get_badge_overrides() == dict.fromkeys(["x:1", "x:2", "x:3", "x:4"], "checked_misleading")
    import_reviews(harness, build_entry("True", None, 1), build_entry("False", None, 1))
    assert harness.get_badge_overrides() == {}


def test_appearance_resolves_to_wrapped_post_and_never_to_parent_story(harness):
    archived_url = "https://web.archive.org/web/20270105120000/https://news.example/storm"
    appearances = [
        archived_url,
        "https://www.google.com/url?q=https://twitter.com/ann/status/7&sa=D",
        "https://www.reddit.com/r/town/comments/abc1/library_hours/def2/",
    ]
    harness.send_events(
        Article(archived_url, "It rained.", "Storm"),
        make_post("reddit:t1_def2", "reddit:t3_abc1"),
        **{"x:7": "Look at this", "reddit:t3_abc1": UNRELATED},
    )
    import_reviews(harness, build_review("Miscaptioned", appearance_urls=appearances))
    assert harness.get_badge_overrides() == {"x:7": "checked_misleading", archived_url: "checked_misleading"}


def test_a_rating_that_is_not_understood_is_kept_with_no_verdict(harness):
    harness.send_events(**{"x:7": CLAIM, "copy": CLAIM})
    entries = [build_review("Bridge Trolls", appearance_urls=["https://x.com/ann/status/7"])]
    response = harness.site.create_client("root").post("/v1/desk/fact-checks", json=entries).json()
    harness.run_workers()
    assert (response["added"], response["unrated"], response["skipped"]) == (1, 1, 0)
    assert (harness.get_badge_overrides(), sorted(harness.get_queue()[0])) == ({}, ["copy", "x:7"])
    assert "/desk/verdict?id=1" in harness.site.create_client("ann").get("/desk/story?id=x:7").text
    assert "Bridge Trolls" in harness.site.create_client("ann").get("/desk/verdict?id=1").text
    assert import_reviews(harness, *entries) == [0, 1, 0]


def test_the_export_is_safe_in_a_page_and_importing_it_adds_nothing(harness):
    harness.send_events(**{"x:7": CLAIM, "x:8": CLAIM, "own:1": "Cats &amp; dogs </script> are banned"})
    for story_id in ("x:7", "x:8", "own:1"):
        harness.post_verdict(story_id)
    harness.post_verdict(None, "true", claim=UNRELATED)
    exported = harness.site.create_client("ann").get("/v1/desk/fact-checks").text
    assert ("<" in exported, "</script>" in json.loads(exported)[2]["claimReviewed"]) == (False, True)
    assert import_reviews(harness, *json.loads(exported)) == [0, 4, 0]

    harness.send_events(Delete("x:7"))
    after_deletion = harness.site.create_client("ann").get("/v1/desk/fact-checks").json()
    assert import_reviews(harness, *json.loads(exported)) == import_reviews(harness, *after_deletion) == [0, 4, 0]
    assert parse_document(after_deletion)[0].verdict.claim is None
