"""The engines for PopEF models, whose inputs and outputs are anchors of fixed shapes."""
