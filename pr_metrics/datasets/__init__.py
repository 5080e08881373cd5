"""One dataset, from its location to its merged and checked tally."""
