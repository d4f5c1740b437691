"""Queues of tensors between threads, and the readers that take their work from them."""
