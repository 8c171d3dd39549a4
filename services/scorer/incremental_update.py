"""Update stories' sums incrementally: add the terms of added nodes, and subtract those of removed nodes."""

import math

from threadcred.models.encoders.encoder import Progress
from threadcred.models.scoring.inference import Model
from threadcred.services.badges.rating import ReplyContribution, build_badge
from threadcred.services.badges.schemas import Badge
from threadcred.services.scorer.snapshot import Snapshot
from threadcred.services.scorer.text_vectors import TextVectorCache

# A story is rated once all of its changes are applied. A story that grows faster than it is scored would never reach
# that state, so it is also rated once this many comments are in its sums.
MIN_COMMENTS_FOR_EARLY_BADGE = 200


def apply_changes(model: Model, snapshot: Snapshot, text_cache: TextVectorCache, progress: Progress) -> list[Badge]:
    """Set `encoding`, `sums` and `vectors` on each update in `snapshot`. Return the badges that are ready."""
    stories = [(update, update.thread) for update in snapshot.updates if update.thread]
    new_encodings = iter(
        model.encode_stories([thread.root.story_text for update, thread in stories if not update.encoding], progress)
    )
    encodings = [update.encoding or next(new_encodings) for update, _ in stories]

    views = [node.view for update, _ in stories for node in update.added_nodes.values() if node.view]
    new_vectors = iter(model.encode_comments(views, text_cache.get_vectors(snapshot.sources, progress), progress))
    for update, _ in stories:
        update.vectors |= {post_id: next(new_vectors) for post_id, node in update.added_nodes.items() if node.view}
        update.contributions = {
            id_: model.get_contribution(vector) for id_, vector in update.vectors.items() if id_ != update.story_id
        }
    added_sums = model.sum_terms(encodings, [list(update.vectors.values()) for update, _ in stories])
    removed_sums = model.sum_terms(encodings, [list(update.removed_nodes.values()) for update, _ in stories])

    ready = []
    for (update, thread), encoding, added, removed in zip(stories, encodings, added_sums, removed_sums, strict=True):
        sums = added - removed if update.sums is None else update.sums + added - removed
        update.encoding, update.sums = encoding, sums
        if update.is_complete or model.count_comments(sums) >= MIN_COMMENTS_FOR_EARLY_BADGE:
            new_replies = [
                ReplyContribution(contribution, id_, update.added_nodes[id_].text)
                for id_, contribution in update.contributions.items()
            ]
            ready.append((thread, encoding, sums, update.strongest_replies + new_replies))
    scores = model.predict([encoding for _, encoding, _, _ in ready], [sums for _, _, sums, _ in ready])
    if any(math.isnan(score.p_false) for score in scores):
        raise FloatingPointError("a score is not a number")
    return [
        build_badge(model, thread, score, encoding, replies)
        for (thread, encoding, _, replies), score in zip(ready, scores, strict=True)
    ]
