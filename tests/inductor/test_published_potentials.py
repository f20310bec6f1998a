"""Published potentials on the inductor engine. Each takes about a minute to compile."""

import json

import numpy as np
import pytest

import ferrule

pytestmark = pytest.mark.slow

ELECTRON_VOLTS_PER_HARTREE = 27.211383856556296
BAR_PER_ELECTRON_VOLT_PER_CUBIC_ANGSTROM = 1602176.487
QUANTITIES = {
    "energy": lambda output, _: output.sum(dtype=float) / ELECTRON_VOLTS_PER_HARTREE,
    "pressure": lambda output, inputs: (
        np.trace(output.reshape(3, 3))
        / (3 * np.linalg.det(inputs["cell"]))
        * BAR_PER_ELECTRON_VOLT_PER_CUBIC_ANGSTROM
    ),
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_CACHE", str(tmp_path))
    return tmp_path


def assert_close(found, expected):
    tolerance = 1e-10 if expected.dtype == np.float64 else 1e-4
    np.testing.assert_allclose(found, expected, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize(
    ("name", "threads"), [("allegro_water", 1), ("nequip_molecule", 1), ("mace_copper", 2)]
)
def test_published_values_hold_and_edges_may_change(shared_models, cache, name, threads):
    folder = shared_models / name
    inputs = dict(np.load(folder / "inputs.npz"))
    compiled = ferrule.load(folder / "model.pt", engine="inductor", threads=threads)
    results = compiled(inputs)
    for published in json.loads((folder / "case.json").read_text())["published"]:
        found = QUANTITIES[published["quantity"]](results[published["output_key"]], inputs)
        assert found == pytest.approx(published["value"], rel=published["tolerance"])

    plain = ferrule.load(folder / "model.pt", engine="torch")
    random = np.random.default_rng(0)
    for share in (0.9, 0.7, 0.4):
        kept = random.permutation(len(inputs["edge_cell_shift"]))
        kept = kept[: round(share * len(kept))]
        moves = random.normal(0, 0.05, inputs["pos"].shape).astype(inputs["pos"].dtype)
        changed = {
            **inputs,
            "pos": inputs["pos"] + moves,
            "edge_index": inputs["edge_index"][:, kept],
            "edge_cell_shift": inputs["edge_cell_shift"][kept],
        }
        found, expected = compiled(changed), plain(changed)
        for key in ("atomic_energy", "forces", "virial"):
            assert_close(found[key], expected[key])
    assert len(list(cache.rglob("*.so"))) == 1

    changed["edge_index"][1, 0] = 1000
    with pytest.raises(ferrule.Error, match="out of"):
        compiled(changed)


def test_pao_compiles_for_calls_without_gradients(shared_models):
    folder = shared_models / "pao_hydrogen"
    model = ferrule.load(folder / "model.pt", engine="inductor", threads=1)
    found = model(dict(np.load(folder / "inputs.npz")))["xblock"]
    assert_close(found, np.load(folder / "outputs.npz")["xblock"])
