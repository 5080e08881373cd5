"""Speed and memory beside peers, and simulations of the gates. See docs/speed.md."""
