"""The desk trains on X's data only if the operator opts in."""

from functools import partial

import numpy as np
import torch

from tests.claims import CLAIM, UNRELATED
from tests.samples import make_post
from threadcred.models.aa_hgnn import queue_ranking
from threadcred.models.matching.similarity import EMBEDDING_SIZE, TextEmbedding
from threadcred.models.scoring.checkpoints import SHIPPED_MODEL
from threadcred.models.training import online_learning
from threadcred.services.desk import ranking
from threadcred.services.scorer import model_registry
from threadcred.services.training import model_updates, retraining
from threadcred.stream.database import run_transaction
from threadcred.stream.datasets import sources
from threadcred.stream.events import Article

SHARED_ON_X, SHARED_ON_REDDIT = "https://news.example/a", "https://news.example/b"


def test_x_is_the_only_source_that_needs_an_opt_in():
    x_ids = ["x:1", "twitter:1", "https://x.com/ann/status/1"]
    ids = [*x_ids, "reddit:t3_a", "at://did:plc:a/app.bsky.feed.post/1", "own"]
    for train_on, expected in (([], ids[3:]), (["all"], ids), (["x", "twitter"], x_ids)):
        assert [id_ for id_ in ids if sources.is_allowed(id_, False, train_on)] == expected


def test_no_training_path_reads_xs_data_by_default(harness, model, monkeypatch):
    harness.send_events(
        Article(SHARED_ON_X, "The dam broke.", "Dam breaks"),
        Article(SHARED_ON_REDDIT, "A tiger is loose.", "Tiger escapes"),
        make_post("x:2", text="So sad", urls=(SHARED_ON_X,)),
        make_post("reddit:t3_b", text="Be careful", urls=(SHARED_ON_REDDIT,)),
        **{"x:1": CLAIM, "reddit:t3_a": UNRELATED},
    )
    with harness.engine.begin() as connection:
        model_registry.register_base_model(connection, model.name, SHIPPED_MODEL.read_bytes())
    for story_id in ("x:1", "reddit:t3_a", SHARED_ON_X, SHARED_ON_REDDIT):
        harness.post_verdict(story_id)
    harness.run_workers()

    def get_quick_update_ids(train_on):
        monkeypatch.setattr(online_learning, "compute_held_out_mask", lambda labels: np.arange(len(labels)) == 0)
        monkeypatch.setattr(online_learning, "refit_head", lambda *_: None)
        monkeypatch.setattr(
            model_updates, "evaluate_and_promote", lambda engine, kind, labels, *_: {label.story_id for label in labels}
        )
        return model_updates.run_quick_update(harness.engine, model.encoders, train_on)

    assert get_quick_update_ids([]) == {"reddit:t3_a", SHARED_ON_REDDIT}
    assert get_quick_update_ids(["all"]) == {"x:1", "reddit:t3_a", SHARED_ON_X, SHARED_ON_REDDIT}

    labels = run_transaction(harness.engine, partial(model_updates.load_labels, train_on=[]))
    post_ids = {event.id for sample in retraining._load_samples(harness.engine, labels, []) for event in sample.events}
    assert post_ids == {"reddit:t3_a", "reddit:t3_b", SHARED_ON_X, SHARED_ON_REDDIT}

    ranked = []
    ranker = queue_ranking.QueueRanker()
    ranker.rank_stories = lambda stories, labeled, _: ranked.extend([*stories, *labeled]) or []
    ranking.rebuild_queue(harness.engine, ranker, [])
    assert {story.id for story in ranked if not story.is_trainable} == {"x:1", "x:2", SHARED_ON_X}

    with harness.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE badges SET level = 'no_flags'; UPDATE filed SET open = true")
        pseudo_labeled_ids = {label.story_id for label in retraining._load_pseudo_labels(connection, [])}
    assert pseudo_labeled_ids == {"reddit:t3_a", "reddit:t3_b", SHARED_ON_REDDIT}


def test_untrainable_stories_are_ranked_but_change_no_weight():
    vectors = np.random.default_rng(0).normal(size=(9, EMBEDDING_SIZE)).astype(np.float32)
    stories = [
        queue_ranking.QueueStory(
            str(n), TextEmbedding("#flood", vector), "ann", 0.5, 0.2, 1, 0, 0, bool(n % 2), is_trainable=n > 2
        )
        for n, vector in enumerate(vectors)
    ]

    def train_ranker(open_stories, labeled):
        torch.manual_seed(0)
        ranker = queue_ranking.QueueRanker()
        assert len(ranker.rank_stories(open_stories, labeled, np.eye(len(open_stories), dtype=bool))) == len(
            open_stories
        )
        return torch.cat([weight.flatten() for network in ranker._networks for weight in network.parameters()])

    with_untrainable = train_ranker([*stories[:2], *stories[3:5]], [stories[2], *stories[5:]])
    assert torch.equal(with_untrainable, train_ranker(stories[3:5], stories[5:]))
    assert train_ranker(stories[:2], stories[5:]).isfinite().all()
