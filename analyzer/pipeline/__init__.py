"""A batch of calls in, and all that follows from them written in one transaction."""
