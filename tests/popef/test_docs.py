"""The listings in docs/ipu.md run as they stand."""

import re

from support.programs import ROOT


def test_the_listings_run(build, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs" / "ipu.md").read_text()
    for listing in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(listing, {})
    (tmp_path / "restart.f90").write_text(re.search(r"```fortran\n(.*?)```", text, re.S)[1])
    build(tmp_path / "restart.f90").run()
    assert {path.name for path in tmp_path.glob("*.fpef")} == {"net.fpef", "hand.fpef"}
    assert (tmp_path / "net.state").exists()
