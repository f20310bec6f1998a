"""The rewrites that `simplify` applies. Each gives a better node, or None."""
