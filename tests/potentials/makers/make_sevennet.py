"""Usage: make_sevennet.py NAME [MODALITY], for a model whose weights come with the package."""

import sys

from crystal import record
from sevenn.calculator import SevenNetCalculator
from sevenn.scripts.deploy import deploy

name, modality = [*sys.argv[1:], None][:2]
deploy(name, "deployed.pt", modality)
record(SevenNetCalculator(name, device="cpu", modal=modality))
