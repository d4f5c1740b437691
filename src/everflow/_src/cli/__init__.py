"""The `everflow` command."""
