"""Exact radii: bound every cluster of nearby edits, and enumerate characters only where the bound fails."""
