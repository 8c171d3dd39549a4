"""Train models on a labelled data set, and select their badge thresholds."""

from collections.abc import Iterable, Iterator, Sequence

from threadcred.models.scoring.ensemble import Thresholds, Weights
from threadcred.models.scoring.inference import Model
from threadcred.models.scoring.story_encoding import EncodedTexts
from threadcred.models.training.pipeline import TrainingContext, TrainingPipeline, fit_thresholds
from threadcred.models.training.splits import Split
from threadcred.services.badges.policy import PolicyInputs, select_rule
from threadcred.services.badges.rating import ThreadSummary
from threadcred.stream.datasets.samples import Sample, build_sample_stories


def encode_samples(context: TrainingContext, samples: Sequence[Sample]) -> EncodedTexts:
    return context.encode_stories([story.root.story_text for story in build_sample_stories(samples)])


def train_models(
    context: TrainingContext, samples: Sequence[Sample], texts: EncodedTexts, split: Split, seeds: Iterable[int]
) -> Iterator[Weights]:
    """Yield a trained model for each of `seeds`. No story outside `samples` affects it."""
    labels, stories = [sample.label for sample in samples], build_sample_stories(samples)
    pipeline = TrainingPipeline(context, labels, texts, [story.nodes for story in stories], split)
    is_rated: dict[str, bool] = {}
    for seed in seeds:
        trained = pipeline.fit(seed)
        if not is_rated:  # whether the policy abstains does not depend on the seed
            scores = Model(trained.weights, "", context.encoders).screen_stories(
                [story.root.story_text for story in stories], texts
            )
            for story, score in zip(stories, scores, strict=True):
                is_rated[story.root.id] = (
                    select_rule(PolicyInputs(score, Thresholds(), ThreadSummary.from_story(story).replier_count)).level
                    != "unrated"
                )
        yield fit_thresholds(trained, labels, is_rated, split)
