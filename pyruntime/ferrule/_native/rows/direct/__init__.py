"""Direct variants: a whole program as steps on rows, straight from the caller's arrays."""
