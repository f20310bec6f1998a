"""The public Python interface: a client of the C ABI, so it gets what any other host gets."""
