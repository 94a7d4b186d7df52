"""Applies the pure rules to the routes in the database."""
