"""Text in, token ids out: chat rendering, loss masks and dataset readers."""
