"""Standing in for the `tensorflow` package."""
