"""Turns valid rows into a tally. Only this side of the pipeline sees rows."""
