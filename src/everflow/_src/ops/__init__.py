"""The ops, one small family a file, with the public functions built on them."""
