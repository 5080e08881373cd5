"""From a tally to metrics, intervals, comparisons and aggregates. Nothing here sees rows."""
