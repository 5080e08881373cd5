"""What is kept between runs: run folders, their history, and the cache."""
