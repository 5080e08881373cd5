"""Runs the schemas on every row, and keeps what fails as a table."""
