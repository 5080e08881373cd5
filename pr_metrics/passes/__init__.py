"""What does not add up over files: it needs the rows of one key brought together."""
