"""Verdicts, their import and export as ClaimReview, and their effect on badges."""
