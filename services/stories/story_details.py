"""The data for a story's page. Its size does not depend on the thread's length."""

from typing import NamedTuple

from sqlalchemy import Connection

from threadcred.services.badges import shown_badges
from threadcred.services.badges.schemas import Badge, Moment
from threadcred.services.web.charts import Chart, build_chart
from threadcred.services.web.pages import format_percent
from threadcred.stream.graph import reads
from threadcred.stream.graph.comments import Comment

MAX_COMMENTS = 80
MAX_TEXT_LENGTH = 6000


class StoryView(NamedTuple):
    root: Comment
    badge: Badge | None
    history: Chart | None
    comments: list[Comment]  # the first comments that the model reads
    segments: list[tuple[str, bool]]  # consecutive parts of its text, each with whether it is evidence


def read_story_view(connection: Connection, id_: str) -> StoryView | None:
    root = reads.get_comments(connection, [id_]).get(id_)
    if not (root and root.is_root and root.is_live):
        return None
    row = shown_badges.get_badge_row(connection, id_)
    badge = Badge(**row) if row else None
    history = _build_history_chart([Moment(**entry) for entry in (*row["history"], row)]) if row else None
    comments = reads.get_opening_comments(connection, id_, MAX_COMMENTS)
    evidence = sorted(badge.evidence.sentences, key=lambda sentence: sentence.index) if badge and badge.evidence else []
    segments = _split_segments(root.story_text[:MAX_TEXT_LENGTH], [sentence.text for sentence in evidence])
    return StoryView(root, badge, history, comments, segments)


def _build_history_chart(entries: list[Moment]) -> Chart:
    x_positions = [index / max(1, len(entries) - 1) for index in range(len(entries))]
    x_labels = f"{entries[0].comments:,} replies", f"{entries[-1].comments:,} replies"
    scores = {"": [entry.p_rumour for entry in entries]}
    return build_chart("Chance of a rumour, at each move", x_positions, scores, x_labels, format_percent, y_max=1)


def _split_segments(remaining_text: str, highlighted: list[str]) -> list[tuple[str, bool]]:
    segments = []
    for sentence in filter(None, highlighted):
        if sentence in remaining_text:
            before, _, remaining_text = remaining_text.partition(sentence)
            segments += [(before, False), (sentence, True)]
    return [*segments, (remaining_text, False)]
