"""Streamlit pages: presentation only, on the queries and actions that the CLI uses."""
