"""Draw salt.png from the files that in.salt has written to the working directory."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np


def radial_distributions(path: str) -> np.ndarray:
    """By stage and bin: the distance, and g of it."""
    rows = [line.split() for line in Path(path).read_text().splitlines() if line[0] != "#"]
    bins = int(rows[0][1])
    return np.array([row[1:] for row in rows if len(row) == 3], float).reshape(-1, bins, 2)


def main() -> None:
    time, _, energy = np.loadtxt("energy.txt").T
    stages = radial_distributions("pairs.txt")
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    left.plot(time, energy)
    left.set(xlabel="time (ps)", ylabel="potential energy (eV per atom)")
    right.plot(*stages[0].T, label="crystal at 300 K")
    right.plot(*stages[-1].T, label="melt at 1300 K")
    right.set(xlabel="distance from Na to Cl (Å)", ylabel="radial distribution")
    right.legend()
    figure.savefig("salt.png", dpi=120)


if __name__ == "__main__":
    main()
