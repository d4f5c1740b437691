"""`everflow run --profile`."""
