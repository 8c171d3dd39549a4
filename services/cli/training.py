"""Commands that train and evaluate models on labeled stories."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import click
import platformdirs

from threadcred.services.cli import options
from threadcred.services.cli.servers import open_database
from threadcred.services.cli.settings import FormatSettings, ServerSettings, pass_settings

if TYPE_CHECKING:
    from threadcred.models.encoders.encoder import Precision
    from threadcred.models.gcal.config import ModelConfig
    from threadcred.models.training.pipeline import TrainingContext
    from threadcred.models.training.splits import Split
    from threadcred.services.training.evaluate import Part, Task
    from threadcred.stream.datasets.samples import Sample

DEFAULT_CACHE = platformdirs.user_cache_path("threadcred") / "training"
SPLITS = ("random", "claims", "events")

_output_file = click.Path(dir_okay=False, path_type=Path)
_existing_path = click.Path(exists=True, path_type=Path)
_data_options = options.combine_options(
    click.option(
        "--labels",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="For your own events: a CSV file with the columns id and label, and optionally event and claim.",
    ),
    options.train_on,
    options.formats,
)
_model_options = options.combine_options(
    click.option("--paper", is_flag=True, help="The paper's plain GCAL: size 200, and no other channel."),
    click.option("--without", type=click.Choice(["comments", "users"]), multiple=True, help="The paper's ablations."),
    click.option("--encoder", metavar="NAME", help="A Hugging Face encoder or its directory, in place of MiniLM."),
    click.option("--style-encoder", metavar="NAME", help="The same in place of RoBERTa's first layers, or `none`."),
    click.option(
        "--reply-layers",
        metavar="N|all",
        help="How many of the encoder's layers read a reply. By default a distilled table does; all with --paper.",
    ),
)
_training_options = options.combine_options(
    click.option("--epochs", type=click.IntRange(1), help="By default from 2 to 12, more for fewer stories."),
    click.option("--seed", type=click.IntRange(0), default=0, show_default=True),
    options.declare_option(
        "--cache",
        type=click.Path(file_okay=False, path_type=Path),
        default=DEFAULT_CACHE,
        help="Where encoded texts and finished fits are kept, so that a stopped run resumes.",
    ),
    options.device,
    options.precision,
)
_shared_options = options.combine_options(
    click.argument("path", type=_existing_path), _data_options, _model_options, _training_options
)


@dataclass(frozen=True)
class DatasetSettings:
    labels: Path | None
    train_on: tuple[str, ...]
    formats: FormatSettings


@dataclass(frozen=True)
class ArchitectureSettings:
    paper: bool
    without: tuple[str, ...]
    encoder: str | None
    style_encoder: str | None
    reply_layers: str | None


@dataclass(frozen=True)
class TrainingSettings:
    epochs: int | None
    seed: int
    cache: Path
    device: str
    precision: Precision


@click.command()
@_shared_options
@click.option("--out", type=_output_file, default="gcal.safetensors", show_default=True, help="The model file.")
@pass_settings
def train(
    path: Path, dataset: DatasetSettings, architecture: ArchitectureSettings, settings: TrainingSettings, out: Path
) -> None:
    """Train a model on the labelled stories in PATH.

    PATH is PHEME, RumourEval or FakeNewsNet as published, or any events with --labels. The model is
    calibrated on held-out events where there are several, else on held-out claims or stories.
    """
    out.parent.mkdir(parents=True, exist_ok=True)
    with _prepare_training(path, dataset, architecture, settings) as (context, samples, report_status):
        from threadcred.models.scoring.checkpoints import save_model
        from threadcred.models.training.splits import select_hardest_split
        from threadcred.services.training import train as training

        split = select_hardest_split([sample.label for sample in samples])
        report_status("encoding")
        texts = training.encode_samples(context, samples)
        report_status("training")
        [weights] = training.train_models(context, samples, texts, split, [settings.seed])
        save_model(weights, out)
        unconfirmed, likely_false = weights.thresholds.unconfirmed, weights.thresholds.likely_false
        likely_false_status = (
            f"from a p_false of {likely_false}" if likely_false else "withheld, as its precision is not proven"
        )
        lines = (
            f"Wrote {out}, from {len(samples):,} stories, calibrated on held-out {split.replace('random', 'stories')}.",
            f"unconfirmed: {f'from a p_rumour of {unconfirmed}' if unconfirmed else 'withheld, as not precise enough'}",
            f"likely_false: {likely_false_status}",
        )
    click.echo("\n".join(lines))


@click.command()
@_shared_options
@click.option("--split", type=click.Choice(SPLITS), multiple=True, help="By default, each that the labels allow.")
@click.option(
    "--task",
    type=click.Choice(["rumour", "false"]),
    help="Use only stories with this label. By default, unseen events use all, and the others true or false ones.",
)
@click.option("--seeds", type=click.IntRange(1), default=1, show_default=True, help="How many, counting from --seed.")
@click.option(
    "--part",
    type=click.Choice(["all", "dev", "test"]),
    default="all",
    show_default=True,
    help="Which held-out stories to score: tune on a fixed quarter (dev), and report on the rest (test).",
)
@click.option(
    "--claimbuster",
    type=click.Path(exists=True, path_type=Path),
    help="ClaimBuster's directory, for the paper's explanation test on articles.",
)
@click.option(
    "--out", type=_output_file, default="evaluation.json", show_default=True, help="The page is written beside it."
)
@pass_settings
def evaluate(
    path: Path,
    dataset: DatasetSettings,
    architecture: ArchitectureSettings,
    settings: TrainingSettings,
    split: tuple[Split, ...],
    task: Task | None,
    seeds: int,
    part: Part,
    claimbuster: Path | None,
    out: Path,
) -> None:
    """Train and test on folds of PATH, and report as JSON and as a page.

    PATH is as for `train`. It measures the recipe, not one model file: every fold trains its own.
    For LIAR, or the BuzzFeed of FakeNewsNet's 2017 release, it measures AA-HGNN on its paper's protocol.
    """
    from threadcred.stream.datasets import networks

    out.parent.mkdir(parents=True, exist_ok=True)
    seed_range = range(settings.seed, settings.seed + seeds)
    if news := networks.load_network(path):
        from threadcred.services.training import active_learning, report_page

        report = active_learning.evaluate_active_learning(news, seed_range, part, partial(click.echo, err=True))
        return _write_report(
            out,
            report,
            report_page.render_report(report, "active.html"),
            report_page.format_active_learning_summary(report),
        )
    with _prepare_training(path, dataset, architecture, settings) as (context, samples, report_status):
        import msgspec

        from threadcred.services.training import evaluate as evaluation
        from threadcred.services.training import report_page

        plans = evaluation.plan_experiments(samples, split, task, seed_range, part, claimbuster)
        report = {
            "data": path.resolve().name,
            "config": msgspec.to_builtins(context.training_config.config),
            "precision": context.encoders.main.precision,
            "experiments": [evaluation.run_experiment(context, samples, plan, report_status) for plan in plans],
        }
    _write_report(out, report, report_page.render_report(report), report_page.format_summary(report))


@click.command()
@click.argument("path", type=_existing_path, required=False)
@_data_options
@_training_options
@options.home
@options.database
@pass_settings
def retrain(path: Path | None, dataset: DatasetSettings, settings: TrainingSettings, servers: ServerSettings) -> None:
    """Train a whole new model with the desk's verdicts, and promote it if it is no worse.

    PATH is as for `train`: give the data set that the model in use came from. Scorers switch as they run.
    """
    engine = open_database(servers)
    dataset_samples = _load_samples(path, dataset) if path else []
    from threadcred.services.cli.intake import create_progress_bar
    from threadcred.services.training import retraining

    # Vectors of stored posts must not outlive those posts, so this run's cache is deleted when it ends.
    settings.cache.mkdir(parents=True, exist_ok=True)
    with (
        TemporaryDirectory(prefix="retrain-", dir=settings.cache) as directory,
        create_progress_bar(unit=" texts and stories") as progress_display,
    ):
        outcome = retraining.retrain_model(
            engine,
            dataset_samples,
            lambda config: _build_training_context(config, settings, Path(directory), progress_display.update),
            dataset.train_on,
            settings.seed,
        )
    click.echo(str(outcome))


def _write_report(out: Path, report: dict[str, Any], html: str, summary: str) -> None:
    out.with_suffix(".json").write_text(json.dumps(report, indent=2) + "\n")
    out.with_suffix(".html").write_text(html, "utf-8")
    click.echo(f"{summary}\nWrote {out.with_suffix('.json')} and {out.with_suffix('.html')}")


@contextmanager
def _prepare_training(
    path: Path, dataset: DatasetSettings, architecture: ArchitectureSettings, settings: TrainingSettings
) -> Iterator[tuple[TrainingContext, list[Sample], Callable[[str], None]]]:
    samples = _load_samples(path, dataset)  # before importing torch, so that input errors are reported at once
    from threadcred.models.gcal import config
    from threadcred.models.training.pipeline import check_labels
    from threadcred.services.cli.intake import create_progress_bar

    check_labels([sample.label for sample in samples])
    model_config = config.build_config(
        architecture.paper,
        architecture.without,
        architecture.encoder,
        architecture.style_encoder,
        architecture.reply_layers,
    )
    with create_progress_bar(unit=" texts and stories") as progress_display:
        yield (
            _build_training_context(model_config, settings, settings.cache, progress_display.update),
            samples,
            progress_display.set_description_str,
        )


def _load_samples(path: Path, dataset: DatasetSettings) -> list[Sample]:
    from threadcred.services.cli.intake import EventReader
    from threadcred.stream.datasets import sources
    from threadcred.stream.datasets.loading import load_dataset

    intake = EventReader()
    click.echo(f"Reading {path}", err=True)
    samples = load_dataset(path, intake.filter_events, dataset.labels, dataset.formats.load_formats())
    intake.raise_on_errors("in need of mending or removal")  # never train silently on a subset of the input
    if dataset.train_on:
        all_samples, samples = samples, sources.filter_samples(samples, dataset.train_on)
        click.echo(f"Left out {len(all_samples) - len(samples):,} stories of other sources", err=True)
    return samples


def _build_training_context(
    model_config: ModelConfig, settings: TrainingSettings, cache_directory: Path, progress: Callable[[int], object]
) -> TrainingContext:
    from threadcred.models.encoders.encoder import choose_device
    from threadcred.models.training.cache import Cache
    from threadcred.models.training.pipeline import TrainingConfig, TrainingContext

    training_config, device = TrainingConfig(model_config, settings.epochs), choose_device(settings.device)
    return TrainingContext(training_config, device, settings.precision, Cache(cache_directory), progress)


COMMANDS = (train, evaluate, retrain)
