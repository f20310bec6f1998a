"""Training inside a simulation: see docs/training.md. Most modules here import torch."""
