"""One module for each provider body and each log envelope."""
