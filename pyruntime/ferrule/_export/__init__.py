"""Writing models: bundles, `torch.export` programs and TorchScript."""
