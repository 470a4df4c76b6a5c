"""Counts of results, and the HTML page. The names here show users' texts safely."""

from lipjax.notes import plain
from lipjax.reporting.marking import edit_segments, shortened, vote_segments

__all__ = ["edit_segments", "plain", "shortened", "vote_segments"]
