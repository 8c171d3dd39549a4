"""News-GNN: one hop over the user-comment graph (GCAL, section 4.2)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, pad
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch_geometric.data import HeteroData
from torch_geometric.nn import MessagePassing, SimpleConv
from torch_geometric.utils import degree, scatter, to_dense_batch

from threadcred.models.encoders.batching import SIZE_MULTIPLE
from threadcred.models.gcal.config import ModelConfig
from threadcred.models.gcal.inputs import BIN_COUNT, HISTORY, PRECEDES, WROTE


class NodeFeatures(nn.Module):
    """The mean of a node's text vector and its one-hot attributes, projected (section 4.2.2)."""

    offsets: Tensor

    def __init__(self, attribute_count: int, size: int) -> None:
        super().__init__()
        self.register_buffer("offsets", torch.arange(attribute_count) * BIN_COUNT, persistent=False)
        # Zero-initialized, so that a bin absent from the training data contributes nothing.
        self.weight = nn.Parameter(torch.zeros(attribute_count * BIN_COUNT, size))

    def forward(self, text: Tensor, bins: Tensor) -> Tensor:
        is_known = (bins > 0)[..., None]
        return (text + (self.weight[bins + self.offsets] * is_known).sum(1)) / 2


class BiLSTMConv(MessagePassing):  # type: ignore[misc]
    """A mean-pooled Bi-LSTM over a node's neighbors of one type (section 4.2.3). A node with none gets zeros."""

    def __init__(self, size: int) -> None:
        super().__init__(aggr=None)
        self.lstm = nn.LSTM(size, size // 2, batch_first=True, bidirectional=True)

    def forward(self, sources: Tensor, edges: Tensor, target_count: int) -> Tensor:
        result: Tensor = self.propagate(edges, x=(sources, None), size=(len(sources), target_count))
        return result

    def aggregate(self, inputs: Tensor, index: Tensor, dim_size: int) -> Tensor:
        result = inputs.new_zeros(dim_size, inputs.shape[1])
        if len(inputs):
            targets, group, counts = index.unique_consecutive(return_inverse=True, return_counts=True)
            lengths = pad(counts.cpu(), (0, -len(targets) % SIZE_MULTIPLE), value=1)
            dense, _ = to_dense_batch(inputs, group, batch_size=len(lengths))
            # Pack the sequences, or the reverse direction would read padding and depend on the rest of the batch.
            packed = pack_padded_sequence(dense, lengths, batch_first=True, enforce_sorted=False)
            outputs, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
            result[targets] = outputs[: len(targets)].sum(1) / counts[:, None]
        return result


class TypeAttention(nn.Module):
    """Attention over a node and its neighbors of each type (eqs. 7 and 8). An absent type has weight 0."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.u = nn.Linear(2 * size, 1, bias=False)

    def forward(self, nodes: Tensor, *neighbors: tuple[Tensor, Tensor]) -> Tensor:
        """`nodes` is (nodes, size). Each of `neighbors` is one type's vectors, of that shape, and its edge index."""
        candidates = torch.stack([nodes, *(vectors for vectors, _ in neighbors)], 1)
        counts = [nodes.new_ones(len(nodes)), *(degree(edges[1], len(nodes)) for _, edges in neighbors)]
        logits = leaky_relu(self.u(torch.cat([candidates, nodes[:, None].expand_as(candidates)], 2)))
        weights = logits.masked_fill(torch.stack(counts, 1)[..., None] == 0, -torch.inf).softmax(1)
        return (weights * candidates).sum(1)


class NewsGNN(nn.Module):
    def __init__(self, config: ModelConfig, dropout: float) -> None:
        super().__init__()
        size = config.size
        self.text = nn.Sequential(nn.Dropout(dropout), nn.Linear(config.text_size, size))
        self.user_text = SimpleConv("mean")
        self.comment_features = NodeFeatures(len(config.comment_attributes), size)
        self.user_features = NodeFeatures(len(config.user_attributes) if config.users else 0, size)
        self.over_comments = BiLSTMConv(size)
        self.over_users = BiLSTMConv(size)
        self.comment_mix = TypeAttention(size)
        self.user_mix = TypeAttention(size)

    def forward(self, graph: HeteroData) -> Tensor:
        """Return C' = [user ‖ comment], shape (K, 2 * size). The user half is zero if the author is unknown."""
        target_count, user_count = graph["comment"].batch_size, graph["user"].num_nodes
        text = self.text(graph["comment"].x)
        user_text = self.user_text((text, None), graph[HISTORY].edge_index, size=(len(text), user_count))
        comments = self.comment_features(text, graph["comment"].bins)
        comments, users = self.aggregate_neighbors(graph, comments, self.user_features(user_text, graph["user"].bins))
        user, comment = graph[WROTE].edge_index
        return torch.cat([scatter(users[user], comment, dim_size=target_count), comments], 1)

    def aggregate_neighbors(self, graph: HeteroData, comments: Tensor, users: Tensor) -> tuple[Tensor, Tensor]:
        """Return the vectors of the target comments and of the users, each aggregated with its neighbors."""
        target_count = graph["comment"].batch_size
        precedes, wrote, history = (graph[edge_type].edge_index for edge_type in (PRECEDES, WROTE, HISTORY))
        earlier, authors = (
            self.over_comments(comments, precedes, target_count),
            self.over_users(users, wrote, target_count),
        )
        written = self.over_comments(comments, history, len(users))
        targets = self.comment_mix(comments[:target_count], (earlier, precedes), (authors, wrote))
        return targets, self.user_mix(users, (written, history))
