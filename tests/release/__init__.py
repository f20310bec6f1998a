"""What earlier releases left behind: programs linked to the C library, and stored files.

Python, Fortran and the commands need no gate: the manual's listings guard what is promised of them.
"""

from pathlib import Path

RECORDED = Path(__file__).with_name("recorded")
STORED = Path(__file__).with_name("stored")
