"""The queries behind the CLI, the dashboard and the report."""
