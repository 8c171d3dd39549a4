"""GCAL's input features for a comment and its neighbors, and the PyG graph of a batch of comments."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch_geometric.data import HeteroData

from threadcred.models.arrays import Floats
from threadcred.models.encoders.preprocessing import FULL_ENCODER_PREFIX, clean_text
from threadcred.models.gcal.config import ModelConfig

BIN_COUNT = 32  # bin 0 is "unknown"
PRECEDES = ("comment", "precedes", "comment")
WROTE = ("user", "wrote", "comment")
HISTORY = ("comment", "by", "user")

Bins = tuple[int, ...]


class Comment(Protocol):
    """A comment. It must also have each attribute named in the ModelConfig, as a number or None."""

    @property
    def id(self) -> str: ...
    @property
    def text(self) -> str | None: ...
    @property
    def created_at(self) -> datetime | None: ...
    @property
    def depth(self) -> int: ...


class Node(Protocol):
    @property
    def comment(self) -> Comment: ...
    @property
    def earlier(self) -> Sequence[Comment]: ...
    @property
    def history(self) -> Sequence[Comment]: ...


class CommentView(NamedTuple):
    text: str
    bins: Bins


class NodeView(NamedTuple):
    """Every input of a node's vector. Equal views give equal vectors."""

    comment: CommentView
    earlier: tuple[CommentView, ...]
    history: tuple[CommentView, ...]  # empty when the author is unknown
    author: Bins
    depth: int  # 0 for a root, 1 for a reply to it, 2 for any deeper
    delay_bin: int  # the bin of the seconds since the previous comment


def is_model_input(node: Node, config: ModelConfig) -> bool:
    return config.comments or node.comment.depth == 0


def get_encoder_text(comment: Comment, config: ModelConfig) -> str:
    return (FULL_ENCODER_PREFIX if config.distilled and comment.depth == 0 else "") + clean_text(comment.text or "")


def build_views(nodes: Iterable[Node], config: ModelConfig) -> list[NodeView]:
    """Return a view of each of `nodes` for which `is_model_input` is true.

    The nodes must come from one graph, so that an id identifies one version of a post.
    """
    cached_views: dict[str, CommentView] = {}  # a comment is a neighbor of up to 20 others

    def create_view(comment: Comment) -> CommentView:
        view = cached_views[comment.id] = CommentView(
            get_encoder_text(comment, config), _bin_attributes(comment, config.comment_attributes)
        )
        return view

    def get_views(comments: Iterable[Comment]) -> tuple[CommentView, ...]:
        return tuple([cached_views.get(comment.id) or create_view(comment) for comment in comments])

    return [_build_view(node, config, get_views) for node in nodes if is_model_input(node, config)]


def _build_view(
    node: Node, config: ModelConfig, get_views: Callable[[Iterable[Comment]], tuple[CommentView, ...]]
) -> NodeView:
    comment = node.comment
    history = [other for other in node.history if config.comments or other.id == comment.id] if config.users else []
    previous_time = node.earlier[-1].created_at if node.earlier else None
    return NodeView(
        get_views([comment])[0],
        get_views(node.earlier),
        get_views(history),
        _bin_attributes(comment, config.user_attributes if config.users else ()),
        comment.depth,
        _bin_value(
            max(0, int((comment.created_at - previous_time).total_seconds()))
            if comment.created_at and previous_time
            else None
        ),
    )


def collect_texts(views: Iterable[NodeView]) -> list[str]:
    """Return the distinct texts in `views`, whose vectors `build_graph` requires."""
    comments = (comment for node in views for comment in (node.comment, *node.earlier, *node.history))
    return list(dict.fromkeys(comment.text for comment in comments))


def build_graph(views: Sequence[NodeView], vectors: Mapping[str, Floats]) -> HeteroData:
    """Build the graph of `views`. Its first `batch_size` comments are the target nodes; the rest are only neighbors.

    Each view with an author has one user node: the account as of that comment. Edges are sorted by target, then by
    time, which is the input order of the Bi-LSTMs.
    """
    comments = [node.comment for node in views]
    rows = {comment: row for row, comment in enumerate(comments)}

    def get_or_add_row(comment: CommentView) -> int:
        if comment not in rows:
            rows[comment] = len(comments)
            comments.append(comment)
        return rows[comment]

    authored_rows = [row for row, node in enumerate(views) if node.history]
    edges = {
        PRECEDES: [(get_or_add_row(other), row) for row, node in enumerate(views) for other in node.earlier],
        HISTORY: [
            (get_or_add_row(other), user) for user, row in enumerate(authored_rows) for other in views[row].history
        ],
        WROTE: list(enumerate(authored_rows)),
    }
    graph = HeteroData()
    for edge_type, pairs in edges.items():
        graph[edge_type].edge_index = _to_int_tensor(pairs, 2).T.contiguous()
    graph["comment"].batch_size = len(views)
    graph["comment"].x = torch.from_numpy(np.stack([vectors[comment.text] for comment in comments]))
    graph["comment"].bins = _to_int_tensor([comment.bins for comment in comments], len(comments[0].bins))
    graph["user"].bins = _to_int_tensor([views[row].author for row in authored_rows], len(views[0].author))
    graph["user"].num_nodes = len(authored_rows)
    return graph


def _to_int_tensor(rows: Sequence[Sequence[int]], width: int) -> torch.Tensor:
    return torch.from_numpy(np.array(rows, dtype=np.int64).reshape(len(rows), width))


def _bin_attributes(comment: Comment, attributes: tuple[str, ...]) -> Bins:
    return tuple([_bin_value(getattr(comment, name)) for name in attributes])


def _bin_value(value: int | None) -> int:
    """Return the logarithmic bin of `value`. The bins are None, 0, 1, 2 to 3, 4 to 7, and so on."""
    return 0 if value is None else min(1 + value.bit_length(), BIN_COUNT - 1)
