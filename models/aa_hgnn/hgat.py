"""HGAT, the hierarchical graph attention network of AA-HGNN: attention over neighbors, then over their types."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import elu, embedding_bag
from torch_geometric.nn import GATConv

from threadcred.models.arrays import Array

NODE_SIZE, SCHEMA_SIZE = 12, 8  # as in the paper
DROPOUT = 0.1


class NeighborNodes(NamedTuple):
    """The nodes of one type, such as creators."""

    features: Any  # dense or sparse, (nodes, size)
    links: Any  # sparse, (articles, nodes)


class NewsGraph(NamedTuple):
    """The paper's News-HIN. Every link joins an article to a node of another type."""

    articles: Any  # dense or sparse, (articles, size)
    types: Mapping[str, NeighborNodes]

    def extract_subgraph(self, rows: Array) -> Self:
        """The subgraph of the articles at `rows` and their neighbors.

        HGAT aggregates over one hop, so its output for these articles equals its output on the full graph.
        """
        types = {}
        for name, (features, links) in self.types.items():
            row_links = links[rows]
            linked_columns = np.unique(row_links.indices)
            types[name] = NeighborNodes(features[linked_columns], row_links[:, linked_columns])
        return self._replace(articles=self.articles[rows], types=types)


def build_link_matrix(names: Sequence[Iterable[str]]) -> tuple[Any, list[str]]:
    """Return the sparse (articles, nodes) link matrix and its column names, given each article's neighbor `names`."""
    columns: dict[str, int] = {}
    pairs = [
        (row, columns.setdefault(name, len(columns)))
        for row, neighbor_names in enumerate(names)
        for name in dict.fromkeys(neighbor_names)
    ]
    coordinates = np.array(pairs, int).reshape(-1, 2).T
    return sparse.csr_matrix((np.ones(len(pairs), np.float32), coordinates), (len(names), len(columns))), list(columns)


class Projection(nn.Module):
    """A node type's linear projection into the shared space. TF-IDF features stay sparse."""

    def __init__(self, input_size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(0.01 * torch.randn(input_size, NODE_SIZE))

    def forward(self, features: Any) -> Tensor:
        if not sparse.issparse(features):
            return torch.as_tensor(features, dtype=torch.float32) @ self.weight
        columns, row_offsets = (torch.as_tensor(array).long() for array in (features.indices, features.indptr[:-1]))
        values = torch.as_tensor(features.data, dtype=torch.float32)
        return embedding_bag(columns, self.weight, row_offsets, mode="sum", per_sample_weights=values)


class HGAT(nn.Module):
    def __init__(self, graph: NewsGraph) -> None:
        super().__init__()
        self.article = Projection(graph.articles.shape[1])
        self.projections = nn.ModuleDict(
            {name: Projection(nodes.features.shape[1]) for name, nodes in graph.types.items()}
        )
        sizes = (NODE_SIZE, NODE_SIZE)
        self.node_level = nn.ModuleDict({name: GATConv(sizes, NODE_SIZE, add_self_loops=False) for name in graph.types})
        self.w = nn.Linear(NODE_SIZE, SCHEMA_SIZE, bias=False)
        self.a = nn.Linear(2 * SCHEMA_SIZE, 1, bias=False)
        self.dropout = nn.Dropout(DROPOUT)

    def forward(self, graph: NewsGraph) -> Tensor:
        """Return the article representations r, of shape (articles, NODE_SIZE)."""
        article_vectors = self.article(graph.articles)
        vectors = [article_vectors]
        is_present = [np.ones(len(article_vectors), bool)]
        for name, (features, links) in graph.types.items():
            edges = torch.from_numpy(np.stack(links.nonzero()[::-1])).long()
            vectors.append(self.node_level[name]((self.projections[name](features), article_vectors), edges))
            is_present.append(links.getnnz(axis=1) > 0)
        type_vectors = elu(torch.stack(vectors, 1))  # T, (articles, types, NODE_SIZE)
        result: Tensor = self.dropout(
            (self.compute_schema_weights(type_vectors, torch.from_numpy(np.stack(is_present, 1))) * type_vectors).sum(1)
        )
        return result

    def compute_schema_weights(self, type_vectors: Tensor, is_present: Tensor) -> Tensor:
        """β = softmax(sigmoid(aᵀ[W·T ‖ W·N])), per article. PyG's HANConv averages it over the batch."""
        projected = self.w(type_vectors)
        scores: Tensor = self.a(torch.cat([projected, projected[:, :1].expand_as(projected)], 2)).sigmoid()
        return scores.masked_fill(~is_present[..., None], -torch.inf).softmax(1)
