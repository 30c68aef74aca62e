"""Finds faults in a tool surface, and what changed between two. Private: use the commands."""
