"""Verdicts in, stages out."""
