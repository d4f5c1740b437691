"""Python functions and control flow turned into graphs."""
