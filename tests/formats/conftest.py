import pytest
import torch


@pytest.fixture(scope="session")
def export():
    """`export(module, path, *examples)` saves a program whose inputs share a dynamic first axis."""

    def save(module, path, *examples, **keywords):
        batch = torch.export.Dim("batch", max=1000)
        shapes = torch.export.ShapesCollection()
        for leaf in torch.utils._pytree.tree_leaves((examples, keywords)):
            if isinstance(leaf, torch.Tensor):
                shapes[leaf] = {0: batch}
        program = torch.export.export(module, examples, keywords, dynamic_shapes=shapes)
        torch.export.save(program, path, extra_files={"units": "K/s"})
        return program

    return save
