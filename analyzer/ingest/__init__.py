"""Logs in, calls out."""
