"""AA-HGNN: the HGAT network, its active learning, and the ranking of the review queue."""
