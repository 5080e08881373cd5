"""Gates: the rows that should be there, and the verdict on them."""
