"""Summaries of results."""
