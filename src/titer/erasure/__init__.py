"""The erasure study: how much benign training removes a planted rule."""
