"""A loaded model, with its state and its lock."""
