"""Tasks named by their inputs, the store that keeps their results, and what runs them."""
