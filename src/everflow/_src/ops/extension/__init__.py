"""Extension types: composite tensors that are declared by their fields, and dispatch on them."""
