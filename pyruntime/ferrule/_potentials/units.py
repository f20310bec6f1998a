"""The names of elements, and the sizes of units."""

from __future__ import annotations

from typing import Iterable

_PERIODIC_TABLE = """
    H He
    Li Be B C N O F Ne
    Na Mg Al Si P S Cl Ar
    K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br Kr
    Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe
    Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn
    Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf Es Fm Md No Lr Rf Db Sg Bh Hs Mt Ds Rg Cn Nh Fl Mc Lv Ts Og
"""
SYMBOLS = dict(enumerate(_PERIODIC_TABLE.split(), start=1))

_KJ_PER_MOLE = 1000 / (6.02214076e23 * 1.602176634e-19)

#: In eV, from CODATA 2018.
ENERGIES = {
    "ev": 1.0,
    "mev": 1e-3,
    "hartree": 27.211386245988,
    "rydberg": 27.211386245988 / 2,
    "kj/mol": _KJ_PER_MOLE,
    "kcal/mol": 4.184 * _KJ_PER_MOLE,
}
#: In ångström.
LENGTHS = {"angstrom": 1.0, "bohr": 0.529177210903, "nm": 10.0}


def symbols(atomic_numbers: Iterable[int]) -> list[str]:
    """A number that is no element's stands for itself."""
    return [SYMBOLS.get(number, str(number)) for number in atomic_numbers]
