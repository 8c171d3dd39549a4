"""Score a finite set of stories without a server. The probabilities equal those of the live scorer."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

from threadcred.models.gcal.inputs import build_views, is_model_input
from threadcred.models.scoring.inference import Model, ScoredStory
from threadcred.services.badges.quotes import remove_quotes
from threadcred.services.badges.rating import ReplyContribution, ThreadSummary, build_badge
from threadcred.services.badges.schemas import Badge
from threadcred.services.scorer.worker_threads import WORKER_THREAD_COUNT, divide_torch_threads
from threadcred.stream.graph.memory import Story

NODES_PER_BATCH = 4096  # a large batch of texts sorts into encoder batches with little padding
STORIES_PER_BATCH = 512


def score_stories(model: Model, stories: Sequence[Story]) -> Iterator[Badge]:
    executor = ThreadPoolExecutor(WORKER_THREAD_COUNT)
    try:
        with divide_torch_threads():
            for story, scored in zip(stories, run_model(model, stories, executor.map), strict=True):
                yield build_story_badge(model, story, scored)
    finally:
        executor.shutdown(cancel_futures=True)


def run_model(
    model: Model, stories: Sequence[Story], map_function: Callable[..., Iterator[list[ScoredStory]]] = map
) -> Iterator[ScoredStory]:
    """Yield the model's output for each of `stories`, in order. `map_function` applies the model to the batches."""

    def score_batch(batch: Sequence[Story]) -> list[ScoredStory]:
        return model.score_stories([(story.root.story_text, build_views(story.nodes, model.config)) for story in batch])

    return chain.from_iterable(map_function(score_batch, _split_into_batches(stories)))


def build_story_badge(model: Model, story: Story, scored: ScoredStory) -> Badge:
    badge = build_badge(
        model,
        ThreadSummary.from_story(story),
        scored.score,
        scored.encoding,
        get_reply_contributions(model, story, scored),
    )
    if story.hidden_ids:
        comments = (node.comment for node in story.nodes if node.comment.id not in story.hidden_ids)
        badge.evidence = remove_quotes(
            badge.evidence, badge.id, {comment.id: comment.story_text for comment in comments}
        )
    return badge


def get_reply_contributions(model: Model, story: Story, scored: ScoredStory) -> list[ReplyContribution]:
    visible_comments = zip(
        (node.comment for node in story.nodes if is_model_input(node, model.config)), scored.comments, strict=True
    )
    return [
        ReplyContribution(model.get_contribution(vector), comment.id, comment.text or "")
        for comment, vector in visible_comments
        if comment.id != story.root.id
    ]


def _split_into_batches(stories: Sequence[Story]) -> Iterator[Sequence[Story]]:
    start = node_count = 0
    for end, story in enumerate(stories, 1):
        node_count += len(story.nodes)
        if node_count >= NODES_PER_BATCH or end in (len(stories), start + STORIES_PER_BATCH):
            yield stories[start:end]
            start, node_count = end, 0
