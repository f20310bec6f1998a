"""Usage: make_nequip.py SHAPE. It trains for one epoch, and packages the checkpoint."""

import json
import subprocess
import sys
from pathlib import Path

from crystal import ELEMENTS, crystal, record
from nequip.integrations.ase import NequIPCalculator

SHAPES = {
    "NequIP": {"_target_": "nequip.model.NequIPGNNModel", "num_features": 4},
    "narrow": {
        "_target_": "nequip.model.NequIPGNNModel",
        "num_features": [8, 4, 2],
        "l_max": 2,
        "num_layers": 3,
        "parity": False,
        "model_dtype": "float32",
        "per_edge_type_cutoff": {"O": 3.0, "Na": {"O": 3.5, "Na": 4.0, "Cl": 3.8}, "Cl": 4.0},
        "avg_num_neighbors": dict(zip(ELEMENTS, (8.0, 10.0, 12.0))),
    },
    "Allegro": {
        "_target_": "allegro.model.AllegroModel",
        "num_scalar_features": 8,
        "num_tensor_features": 4,
        "radial_chemical_embed": {"_target_": "allegro.nn.TwoBodyBesselScalarEmbed"},
    },
}

atoms = crystal()
atoms.info["energy"], atoms.arrays["forces"] = -3.0, 0 * atoms.positions
for _ in range(4):
    atoms.write("data.xyz", append=True)

loader = {"_target_": "torch.utils.data.DataLoader", "batch_size": 1}
configuration = {
    "run": ["train"],
    "data": {
        "_target_": "nequip.data.datamodule.ASEDataModule",
        "seed": 0,
        "split_dataset": {"file_path": str(Path("data.xyz").absolute()), "train": 2, "val": 2},
        "transforms": [
            {
                "_target_": "nequip.data.transforms.ChemicalSpeciesToAtomTypeMapper",
                "model_type_names": ELEMENTS,
            },
            {"_target_": "nequip.data.transforms.NeighborListTransform", "r_max": 4.0},
        ],
        "train_dataloader": loader,
        "val_dataloader": loader,
    },
    "trainer": {
        "_target_": "lightning.Trainer",
        "max_epochs": 1,
        "logger": False,
        "callbacks": [
            {
                "_target_": "lightning.pytorch.callbacks.ModelCheckpoint",
                "dirpath": str(Path.cwd()),
                "filename": "model",
            }
        ],
    },
    "training_module": {
        "_target_": "nequip.train.EMALightningModule",
        "loss": {"_target_": "nequip.train.EnergyForceLoss"},
        "val_metrics": {"_target_": "nequip.train.EnergyForceMetrics"},
        "optimizer": {"_target_": "torch.optim.Adam"},
        "model": {
            "seed": 0,
            "model_dtype": "float64",
            "type_names": ELEMENTS,
            "r_max": 4.0,
            "l_max": 1,
            "num_layers": 2,
            "avg_num_neighbors": 10.0,
            "per_type_energy_shifts": dict(zip(ELEMENTS, (-1.0, -2.0, -3.0))),
            "per_type_energy_scales": 1.5,
            "pair_potential": {
                "_target_": "nequip.nn.pair_potential.ZBL",
                "units": "metal",
                "chemical_species": ELEMENTS,
            },
            **SHAPES[sys.argv[1]],
        },
    },
}
Path("config.yaml").write_text(json.dumps(configuration))
programs = Path(sys.executable).parent
subprocess.run([programs / "nequip-train", "-cp", Path.cwd(), "-cn", "config"], check=True)
subprocess.run([programs / "nequip-package", "build", "model.ckpt", "model.nequip.zip"], check=True)
record(NequIPCalculator._from_saved_model("model.ckpt", chemical_species_to_atom_type_map=True))
