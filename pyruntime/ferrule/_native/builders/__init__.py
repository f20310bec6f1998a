"""Operations made of the graph's primitives, for every front end. Nothing here imports torch."""
