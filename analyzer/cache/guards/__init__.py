"""Checks that tell a near-miss from a paraphrase."""
