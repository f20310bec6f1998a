"""The front ends for TorchScript and `torch.export`. Only this part imports torch."""
