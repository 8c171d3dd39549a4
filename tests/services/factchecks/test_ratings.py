import gzip
import json
from collections import defaultdict
from pathlib import Path

import pytest

from threadcred.services.factchecks import ratings
from threadcred.services.factchecks.claimreview import parse_checks
from threadcred.services.factchecks.ratings import parse_rating

EXAMPLES = {
    "false": "PANTS ON FIRE!|Falso|False. It stands, however, nearby.|Not true|Altered Photo/Video|Verdict: Fake"
    "|False - AI-generated image|This claim isn't accurate|Doğru değil|Stimmt nicht|ФЕЙК|錯誤|सच नहीं"
    "|The claim that the bridge fell is FALSE.",
    "misleading": "Partlyfalse|Mostly-False|Irreführend|Half true|Not entirely true|False (partly)|Lacks_Context"
    "|Teilweise richtig|部分錯誤|False headline|Bogus survey|True/False",
    "true": "TRUE|Correct attribution|Verdadeiro|This is correct. The minister resigned on Monday.",
    "satire": "Labeled Satire|Sátira",
    "inconclusive": "Mostly True|Correct. But…|Correct. But the photo is from 2011.|Verdadeiro, mas|Likely false"
    "|True. That doesn't make it legal.|Correct for Wales only|There is no evidence that he said so.|True, false",
    None: "Not false|Not a hoax|False?|Not not true|Bridge Trolls|False alarms are common in old buildings"
    "|The claim that the landing is fake.|Untruthiness|",
}


@pytest.mark.parametrize("expected", EXAMPLES)
def test_rating_is_parsed_from_text(expected):
    examples = EXAMPLES[expected].split("|")
    assert {words: parse_rating(words) for words in examples} == dict.fromkeys(examples, expected)


def test_numbers_apply_only_where_words_do_not():
    scale = ["false", "misleading", "misleading", "inconclusive", "true", None]
    assert [parse_rating("", str(value), "1", "5") for value in range(1, 7)] == scale
    assert parse_rating("Rangt", "1", "1", "5") == "false"
    assert parse_rating("Impreciso", "5", "1", "5") == "inconclusive"
    ambiguous_fields = [
        ("Rangt", "5", "1", "5"),
        ("Rangt", "1", "", ""),
        ("Not false", "1", "1", "5"),
        ("True", "1", "1", "5"),
    ]
    assert {parse_rating(*fields) for fields in [*ambiguous_fields, ("", "-1", "-1", "-1"), ("", "nan", "1", "5")]} == {
        None
    }


def test_no_phrase_has_two_categories():
    categories = defaultdict(set)
    for language in json.loads(Path(ratings.__file__).with_name("ratings.json").read_bytes()).values():
        for category, phrases in language.items():
            for phrase in phrases:
                words = ratings.split_words(phrase)
                assert len(words) <= ratings.MAX_PHRASE_WORDS
                categories["".join(words)].add(category)
    assert {phrase for phrase, phrase_categories in categories.items() if len(phrase_categories) > 1} == set()


@pytest.mark.parametrize("name", ["google-reviews", "factck-br"])
def test_at_least_90_percent_of_published_ratings_are_parsed(outside_data, name):
    with gzip.open(outside_data / "claims" / f"{name}.jsonl.gz") as lines:
        reviews = [
            {
                "claimReviewed": row["label"] or "none",
                "url": "https://checks.example/1",
                "reviewRating": {
                    "alternateName": row["label"],
                    "ratingValue": row.get("rating_value"),
                    "bestRating": row.get("best_rating"),
                },
            }
            for row in map(json.loads, lines)
        ]
    verdicts = [check.verdict for check in parse_checks(json.dumps(reviews).encode())]
    assert sum(verdict.rating != "unknown" for verdict in verdicts) >= 0.9 * len(reviews)
    true_openings = ("true", "correct", "accurate", "legit", "verdadeiro", "this is")
    for label in {verdict.claim.lower() for verdict in verdicts if verdict.rating == "true"}:
        assert label.startswith(true_openings) or label.endswith("is true.")
        assert not {"not", "but", "mas", "false"} & set(ratings.split_words(label))
