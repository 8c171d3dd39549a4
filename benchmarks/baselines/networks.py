"""GCAL with News-GNN replaced by another module. Everything else, from the encoder to the optimizer, is the same."""

import torch
from torch import Tensor, nn
from torch_geometric.data import HeteroData
from torch_geometric.nn import GATConv, HeteroConv, SAGEConv

from threadcred.models.gcal.config import ModelConfig
from threadcred.models.gcal.inputs import HISTORY, PRECEDES, WROTE
from threadcred.models.gcal.network import DROPOUT, GCAL
from threadcred.models.gcal.news_gnn import NewsGNN


class NoGraph(nn.Module):
    """dEFEND's comment encoder: it reads only each comment's text, without users or neighboring comments."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.text = nn.Sequential(nn.Dropout(DROPOUT), nn.Linear(config.text_size, 2 * config.size), nn.Tanh())

    def forward(self, graph: HeteroData) -> Tensor:
        comments: Tensor = self.text(graph["comment"].x[: graph["comment"].batch_size])
        return comments


class StockLayers(NewsGNN):
    """One standard PyG layer per edge type, applied to News-GNN's node features."""

    def __init__(self, config: ModelConfig, attention: bool) -> None:
        super().__init__(config, DROPOUT)
        del self.over_comments, self.over_users, self.comment_mix, self.user_mix
        sizes = (config.size, config.size), config.size
        layers = {
            edge_type: GATConv(*sizes, add_self_loops=False, residual=True) if attention else SAGEConv(*sizes)
            for edge_type in (PRECEDES, WROTE, HISTORY)
        }
        self.layers = HeteroConv(layers, aggr="mean")

    def aggregate_neighbors(self, graph: HeteroData, comments: Tensor, users: Tensor) -> tuple[Tensor, Tensor]:
        mixed = self.layers({"comment": comments, "user": users}, graph.edge_index_dict)
        return torch.relu(mixed["comment"][: graph["comment"].batch_size]), torch.relu(mixed["user"])


def _build_gcal(comment_encoder: nn.Module, config: ModelConfig) -> GCAL:
    network = GCAL(config)
    network.comments = comment_encoder
    return network


NETWORKS = {
    "dEFEND": lambda config: _build_gcal(NoGraph(config), config),
    "GAT": lambda config: _build_gcal(StockLayers(config, attention=True), config),
    "GraphSAGE": lambda config: _build_gcal(StockLayers(config, attention=False), config),
    "GCAL alone": GCAL,
}
