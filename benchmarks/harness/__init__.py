"""What the sections of the benchmark share: workloads, callers, timing and tables."""
