"""The rows back end, for work that treats each row of a batch alike: docs/internals/rows.md."""

from ferrule._native.rows.direct.variant import whole
from ferrule._native.rows.regions.partition import partition

__all__ = ["partition", "whole"]
