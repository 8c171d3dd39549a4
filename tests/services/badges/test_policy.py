import json
from importlib.resources import files
from pathlib import Path
from typing import get_args

import pytest

from tests.samples import make_post
from threadcred.models.encoders.synthetic_posts import load_synthetic_posts
from threadcred.models.scoring.ensemble import Thresholds
from threadcred.models.scoring.inference import Score
from threadcred.services.badges.policy import HYSTERESIS, PolicyInputs, select_rule
from threadcred.services.badges.rating import ThreadSummary
from threadcred.services.badges.schemas import Level
from threadcred.services.scorer.offline import score_stories
from threadcred.stream.graph.memory import build_stories

VALIDATED_THRESHOLDS = Thresholds(unconfirmed=0.7)


def get_level(p_rumour, thresholds=VALIDATED_THRESHOLDS, previous_level=None):
    return select_rule(PolicyInputs(Score(p_rumour, p_rumour, 1.0, True), thresholds, 3, previous_level)).level


def build_stories_with_skeptical_replies(texts, **fields):
    """Build a story for each of `texts`, with the skeptical replies that are typical of a rumour."""
    reply_texts = (
        "Source?",
        "Is this confirmed?",
        "Reports say this is fake",
        "Police have not confirmed it",
        "Not true",
    )
    events = []
    for n, text in enumerate(texts):
        events.append(make_post(f"s{n:02}", text=text, author=f"op{n}", **fields))
        events += [
            make_post(f"s{n:02}-{k}", f"s{n:02}", text=reply_text, offset_seconds=k, author=f"u{n}-{k}")
            for k, reply_text in enumerate(reply_texts)
        ]
    return build_stories(events)


def test_a_warning_requires_a_validated_threshold():
    assert get_level(1.0, Thresholds()) == "no_flags"
    assert get_level(1.0) == "unconfirmed"
    assert [get_level(p, Thresholds(0.7, 0.9), "likely_false") for p in (0.9, 0.89)] == ["likely_false", "unconfirmed"]


def test_the_unconfirmed_level_has_hysteresis():
    assert [get_level(0.7 - HYSTERESIS / 2, previous_level=previous) for previous in (None, "unconfirmed")] == [
        "no_flags",
        "unconfirmed",
    ]
    assert get_level(0.7 - 2 * HYSTERESIS, previous_level="unconfirmed") == "no_flags"


@pytest.mark.parametrize(("authors", "expected_count"), [(["ann", "bob"] * 5, 2), (["op", "ann"], 1), ([None] * 9, 0)])
def test_replier_count_excludes_duplicate_unknown_and_root_authors(authors, expected_count):
    replies = [make_post(f"c{n}", "r", offset_seconds=n, author=author) for n, author in enumerate(authors)]
    assert (
        ThreadSummary.from_story(*build_stories([make_post("r", author="op"), *replies])).replier_count
        == expected_count
    )


def test_everyday_posts_are_unrated_regardless_of_replies_and_language_tag(model):
    """The posts are synthetic and model-labelled, and none is in the model's training data."""
    texts = Path(__file__).with_name("everyday_posts.txt").read_text().splitlines()
    assert not set(texts) & load_synthetic_posts().keys()
    badges = list(score_stories(model, build_stories_with_skeptical_replies(texts, lang="en")))
    assert [badge.reason for badge in badges] == ["no_factual_claim"] * 40 + ["language_not_covered"] * 10


def test_an_english_rumour_is_rated_regardless_of_language_tag(model):
    text = "What a day. BREAKING: a second gunman is reportedly on the roof of the courthouse, police sources say."
    [badge] = score_stories(model, build_stories_with_skeptical_replies([text], lang="fr"))
    assert badge.level == "unconfirmed"
    assert [(sentence.index, sentence.text[:8]) for sentence in badge.evidence.sentences] == [(1, "BREAKING")]
    assert model.thresholds.likely_false is None


def test_every_level_has_display_text():
    assert json.loads((files("threadcred.services.badges") / "levels.json").read_text()).keys() == set(get_args(Level))


def test_the_likely_false_threshold_does_not_apply_to_articles():
    inputs = PolicyInputs(Score(0.99, 0.99, 0.99, True), Thresholds(0.6, 0.8), 9)
    assert [select_rule(inputs._replace(kind=kind)).level for kind in ("post", "article")] == [
        "likely_false",
        "unconfirmed",
    ]
