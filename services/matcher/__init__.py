"""Link stories with the verdicts whose claims they repeat."""
