"""Which signatures of inputs get a variant of the plan. Nothing here imports torch."""
