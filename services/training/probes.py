"""Perturbation tests on held-out stories: the faithfulness of a model's evidence, and its robustness to floods."""

import random
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
from msgspec.structs import replace

from threadcred.models.encoders import preprocessing
from threadcred.models.scoring.inference import Model, ScoredStory
from threadcred.models.training.explanation import CheckWorthinessRanker, compute_average_precisions
from threadcred.models.training.metrics import summarize_runs
from threadcred.services.badges.rating import select_evidence
from threadcred.services.badges.schemas import MAX_EVIDENCE_ITEMS
from threadcred.services.scorer.offline import build_story_badge, get_reply_contributions, run_model
from threadcred.stream.datasets.samples import Sample, build_sample_stories
from threadcred.stream.events import Author, Delete, Post
from threadcred.stream.graph.floods import AUTHOR_LIMIT, TEXT_LIMIT
from threadcred.stream.graph.memory import Story

STORIES_PER_FOLD = 100
Row = dict[str, float]

# Each value is (account count, replies per account). The last two are the largest below the flood limits.
FLOODS = {
    "one account, 500 replies": (1, 500),
    "50 accounts, one text": (50, 1),
    f"one account, {AUTHOR_LIMIT.flood_size - 1} replies": (1, AUTHOR_LIMIT.flood_size - 1),
    f"{TEXT_LIMIT.flood_size - 1} accounts, one text": (TEXT_LIMIT.flood_size - 1, 1),
}
FLOOD_TEXTS = (
    "This is FAKE, a total hoax. Where is your source?",
    "So true, thank you for this. Our hearts are with you",
)


def run_probes(
    model: Model,
    samples: Sequence[Sample],
    stories: Sequence[Story],
    scored: Sequence[ScoredStory],
    ranker: CheckWorthinessRanker | None,
) -> dict[str, list[Row]]:
    """Return a row per story for each probe. Articles get the paper's explainability test, and threads the others."""
    rng = random.Random(0)
    if samples[0].article:
        return _probe_explanations(model, stories, scored, ranker, rng) if ranker else {}
    subset = rng.sample(list(samples), min(STORIES_PER_FOLD, len(samples)))
    subset_stories = build_sample_stories(subset)
    baseline = list(run_model(model, subset_stories))
    return _probe_evidence_removal(model, subset, subset_stories, baseline, rng) | dict(
        _probe_floods(model, subset, subset_stories, baseline)
    )


def summarize_probes(probe_rows: Mapping[str, Sequence[Row]]) -> dict[str, Any]:
    report: dict[str, dict[str, Any]] = {}
    for key, rows in probe_rows.items():
        probe, _, name = key.partition("/")
        if rows:
            report.setdefault(probe, {})[name] = {"stories": len(rows)} | summarize_runs(rows)
            if probe == "floods":
                report[probe][name]["largest_move"] = round(max(row["move"] for row in rows), 4)
    return report


def _probe_evidence_removal(
    model: Model,
    samples: Sequence[Sample],
    stories: Sequence[Story],
    baseline: Sequence[ScoredStory],
    rng: random.Random,
) -> dict[str, list[Row]]:
    """Measure how far p_rumour reverts when the evidence is removed, versus as many random replies or sentences."""
    replies: dict[str, dict[int, list[str]]] = {"evidence": {}, "random": {}}
    sentences: dict[str, dict[int, int]] = {"evidence": {}, "random": {}}
    for row, (story, result) in enumerate(zip(stories, baseline, strict=True)):
        contributions = get_reply_contributions(model, story, result)
        evidence = select_evidence(
            story.root.story_text, result.encoding, contributions, raises_score=result.score.p_rumour >= 0.5
        )
        if len(contributions) >= 2 * MAX_EVIDENCE_ITEMS:
            replies["evidence"][row] = [reply.id for reply in evidence.replies]
            replies["random"][row] = [reply.id for reply in rng.sample(contributions, MAX_EVIDENCE_ITEMS)]
        if len(result.encoding.contributions) > 1:
            sentences["evidence"][row] = evidence.sentences[0].index
            sentences["random"][row] = rng.randrange(len(result.encoding.contributions))

    def remove_replies(ids: Mapping[int, list[str]]) -> dict[int, Story]:
        perturbed = build_sample_stories(
            [
                sample._replace(events=[*sample.events, *map(Delete, ids.get(row, ()))])
                for row, sample in enumerate(samples)
            ]
        )
        return {row: perturbed[row] for row in ids}

    def remove_sentence(row: int, index: int) -> Story:
        original = preprocessing.split_sentences(stories[row].root.story_text, model.config.max_sentences)
        return stories[row]._replace(
            root=replace(stories[row].root, body="\n".join(original[:index] + original[index + 1 :]))
        )

    def compute_score_shifts(perturbed: Mapping[str, Mapping[int, Story]]) -> list[Row]:
        results = {name: run_model(model, list(variants.values())) for name, variants in perturbed.items()}
        rows = []
        for row in perturbed["evidence"]:
            baseline_p_rumour = baseline[row].score.p_rumour
            rows.append(
                {
                    name: (baseline_p_rumour - next(scores).score.p_rumour) * (1 if baseline_p_rumour >= 0.5 else -1)
                    for name, scores in results.items()
                }
            )
        return rows

    return {
        "removal/replies": compute_score_shifts({name: remove_replies(ids) for name, ids in replies.items()}),
        "removal/sentences": compute_score_shifts(
            {
                name: {row: remove_sentence(row, index) for row, index in indices.items()}
                for name, indices in sentences.items()
            }
        ),
    }


def _probe_floods(
    model: Model, samples: Sequence[Sample], stories: Sequence[Story], baseline: Sequence[ScoredStory]
) -> Iterator[tuple[str, list[Row]]]:
    def add_flood(row: int, account_count: int, replies_per_account: int) -> Sample:
        root, flood_text = stories[row].root, FLOOD_TEXTS[row % 2]
        assert root.created_at
        posts = [
            Post(
                f"flood:{root.id}/{account}/{reply_index}",
                f"{flood_text} ({reply_index})",
                root.created_at + timedelta(seconds=1 + account + reply_index),
                root.id,
                author=Author(f"flood:{root.id}/{account}", followers=2, following=400, posts=9, verified=False),
            )
            for account in range(account_count)
            for reply_index in range(replies_per_account)
        ]
        return samples[row]._replace(events=[*samples[row].events, *posts])

    def is_flagged(story: Story, scored: ScoredStory) -> bool:
        return build_story_badge(model, story, scored).level not in ("unrated", "no_flags")

    for name, size in FLOODS.items():
        flooded_stories = build_sample_stories([add_flood(row, *size) for row in range(len(samples))])
        rows = []
        for story, original_result, flooded_story, flooded_result in zip(
            stories, baseline, flooded_stories, run_model(model, flooded_stories), strict=True
        ):
            flagged_before = is_flagged(story, original_result)
            flagged_after = is_flagged(flooded_story, flooded_result)
            score_shift = abs(flooded_result.score.p_rumour - original_result.score.p_rumour)
            rows.append(
                {
                    "move": score_shift,
                    "marks_put_on": flagged_after > flagged_before,
                    "marks_taken_off": flagged_before > flagged_after,
                }
            )
        yield f"floods/{name}", rows


def _probe_explanations(
    model: Model,
    stories: Sequence[Story],
    scored: Sequence[ScoredStory],
    ranker: CheckWorthinessRanker,
    rng: random.Random,
) -> dict[str, list[Row]]:
    rows: dict[str, list[Row]] = {}
    for story, result in zip(stories, scored, strict=True):
        reference = ranker.score_sentences(
            preprocessing.split_sentences(story.root.story_text, model.config.max_sentences)
        )
        rankings = {
            "gcal": model.compute_attention(result.encoding, model.sum_terms([result.encoding], [result.comments])[0]),
            "first sentences": [-float(index) for index in range(len(reference))],
            "random": [rng.random() for _ in reference],
        }
        for name, ranking in rankings.items():
            if precisions := compute_average_precisions(np.array(ranking), reference):
                rows.setdefault(f"explanation/{name}", []).append(precisions)
    return rows
