"""Keep each story's score and badge up to date with the graph."""
