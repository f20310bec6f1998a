"""The programs of a native trainer: gradients by the parameters, and the optimisers."""
