"""Each route learns its gate from the answers that its shadow traffic brings."""
