"""PostgreSQL, the only state."""
