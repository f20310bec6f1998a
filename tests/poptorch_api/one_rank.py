"""One of two processes that train together. Only the first starts from the right weights."""

import sys

import torch

from ferrule import poptorch
from support.poptorch_models import Regression, batch, options

folder, settings, model = sys.argv[1], options(replicas=2), Regression()
rank = settings.Distributed.processId
torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
model.first.bias.data += rank
executor = poptorch.trainingModel(model, settings)
for x, y in poptorch.DataLoader(settings, torch.utils.data.TensorDataset(*batch(16)), 2):
    executor(x, y)
torch.save(model.state_dict(), f"{folder}/{rank}.pt")
torch.distributed.destroy_process_group()
