"""Regions: the sweeps over the edges and nodes of a graph network, inside a tensor variant."""
