"""The front ends, which read a model into a `Program`."""
