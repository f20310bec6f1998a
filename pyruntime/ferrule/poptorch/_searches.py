"""The ops that search: for label sequences, for far points and for near ones.

Their loops are in TorchScript's subset of Python, so that an export keeps them.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from ferrule._torch import jit
from ferrule.poptorch import _context
from ferrule.poptorch._errors import Invalid, integer, of_type


def _exportable(function: Any) -> Any:
    return jit.script(function) if _context.is_export() else function


def _check_rank(name: str, tensor: torch.Tensor, *ranks: int) -> None:
    if of_type(name, tensor, torch.Tensor).dim() not in ranks:
        raise Invalid(f"{name} has shape {list(tensor.shape)}. Give it {ranks[-1]} dimensions.")


def _beam_search(log_probs: torch.Tensor, length: int, blank: int, width: int, top: int):  # type: ignore[no-untyped-def]
    """Prefix beam search on [T, C]. A path is padded with -1."""
    steps, classes, device = log_probs.size(0), log_probs.size(1), log_probs.device
    labels, places = torch.arange(classes, device=device), torch.arange(steps, device=device)
    paths = torch.full([1, steps], -1, dtype=torch.long, device=device)
    # The probabilities of each prefix, by whether its alignment ends in a blank or in a label.
    by_blank = log_probs.new_zeros([1])
    by_label = log_probs.new_full([1], -math.inf)
    for step in range(length):
        now, beams = log_probs[step], paths.size(0)
        sizes = (paths >= 0).sum(1, keepdim=True)
        last = paths.gather(1, (sizes - 1).clamp(min=0))
        total = torch.logaddexp(by_blank, by_label)
        grown = now + torch.where(last == labels, by_blank[:, None], total[:, None])
        grown = grown.masked_fill(labels == blank, -math.inf)
        stayed = by_label + now[last[:, 0].clamp(min=0)]
        # A prefix that grows into another one of the beam joins that.
        parents = paths.masked_fill(places == sizes - 1, -1)
        pairs = ((parents[:, None] == paths[None]).all(2) & (sizes > 0)).nonzero()
        child, parent = pairs[:, 0], pairs[:, 1]
        stayed[child] = torch.logaddexp(stayed[child], grown[parent, last[child, 0]])
        grown[parent, last[child, 0]] = grown.new_full([1], -math.inf)
        by_blank = torch.cat([total + now[blank], grown.new_full([beams * classes], -math.inf)])
        by_label = torch.cat([stayed, grown.flatten()])
        scores, order = torch.logaddexp(by_blank, by_label).sort(descending=True, stable=True)
        kept = order[: max(1, min(width, int((scores != -math.inf).sum())))]
        is_new, offset = kept >= beams, (kept - beams).clamp(min=0)
        source = torch.where(is_new, torch.div(offset, classes, rounding_mode="floor"), kept)
        at_end = is_new[:, None] & (places == sizes[source])
        paths = torch.where(at_end, (offset % classes)[:, None], paths[source])
        by_blank, by_label = by_blank[kept], by_label[kept]
    scores = torch.cat([torch.logaddexp(by_blank, by_label), by_blank.new_full([top], -math.inf)])
    paths = torch.cat([paths, paths.new_full([top, steps], -1)])
    return scores[:top], paths[:top]


def _decode(log_probs: torch.Tensor, lengths: torch.Tensor, blank: int, width: int, top: int):  # type: ignore[no-untyped-def]
    scores, paths = [], []
    for row in range(log_probs.size(1)):
        length = int(lengths[row])
        if length < 0 or length > log_probs.size(0):
            raise ValueError("a length is negative, or longer than the first axis of probs")
        found = _beam_search(log_probs[:, row], length, blank, width, top)
        scores.append(found[0])
        paths.append(found[1])
    return torch.stack(scores), torch.stack(paths)


def ctc_beam_search_decoder(
    probs: torch.Tensor,
    lengths: torch.Tensor,
    blank: int = 0,
    beam_width: int = 100,
    top_paths: int = 1,
) -> list[torch.Tensor]:
    """The likeliest label sequences, given log-probabilities [T, B, C] and lengths [B].

    The results are their log-probabilities [B, top], their lengths [B, top], and their labels
    [B, top, T] padded with zeros. If there are too few sequences, the rest have -inf.
    """
    _check_rank("probs", probs, 3)
    _check_rank("lengths", lengths, 1)
    steps, rows, classes = map(int, probs.shape)
    if integer("blank", blank, 0) >= classes:
        raise Invalid(f"blank is {blank}. With {classes} classes, use 0 to {classes - 1}.")
    if integer("top_paths", top_paths) > integer("beam_width", beam_width):
        raise Invalid(f"top_paths is {top_paths}. Keep it within beam_width, {beam_width}.")
    is_outside = not _context.is_export() and bool(((lengths < 0) | (lengths > steps)).any())
    if int(lengths.shape[0]) != rows or is_outside:
        raise Invalid(f"lengths is {lengths}. Pass {rows} values, each from 0 to {steps}.")
    decode = _exportable(_decode)
    scores, paths = decode(probs.detach().float(), lengths, blank, beam_width, top_paths)
    return [scores.to(probs.dtype), (paths >= 0).sum(2).int(), paths.clamp(min=0).int()]


def _farthest(points: torch.Tensor, count: int, random_start: bool) -> torch.Tensor:
    chosen = torch.zeros([count], dtype=torch.long, device=points.device)
    if random_start:
        chosen[0] = torch.randint(points.size(0), [1], device=points.device)[0]
    distances = points.new_full([points.size(0)], math.inf)
    for index in range(1, count):
        latest = points.index_select(0, chosen[index - 1 : index])
        distances = torch.minimum(distances, (points - latest).square().sum(1))
        chosen[index] = distances.argmax()
    return chosen


def fps(
    src: torch.Tensor, ptr: list[int], ratio: float = 0.5, random_start: bool = False
) -> torch.Tensor:
    """Farthest point sampling: the indices of `ceil(ratio * n)` rows of each range in `ptr`."""
    rows = int(of_type("src", src, torch.Tensor).shape[0])
    bounds = [integer("a member of ptr", bound, 0) for bound in of_type("ptr", ptr, list, tuple)]
    if len(bounds) < 2 or bounds != sorted(bounds) or bounds[0] or bounds[-1] != rows:
        raise Invalid(f"ptr is {ptr}. Let it rise from 0 to the {rows} rows of src.")
    if not 0 < of_type("ratio", ratio, float, int) <= 1:
        raise Invalid(f"ratio is {ratio}. Pass a number above 0 and at most 1.")
    of_type("random_start", random_start, bool)
    points = src.detach().unsqueeze(-1).flatten(1)
    points = points.to(torch.promote_types(points.dtype, torch.float32))
    farthest, parts = _exportable(_farthest), []
    for start, stop in zip(bounds, bounds[1:]):
        # In float32, as torch_cluster does, where 100 * 0.07 is not above 7.
        count = math.ceil(np.float32(stop - start) * np.float32(ratio))
        if count:
            parts.append(start + farthest(points[start:stop], count, random_start))
    return torch.cat(parts) if parts else src.new_zeros(0, dtype=torch.long)


def nearest(
    x: torch.Tensor, y: torch.Tensor, batch_x: Any = None, batch_y: Any = None
) -> torch.Tensor:
    """For each row of `x`, the index of the nearest row of `y` in the same batch."""
    _check_rank("x", x, 1, 2)
    _check_rank("y", y, 1, 2)
    dtype = torch.promote_types(torch.promote_types(x.dtype, y.dtype), torch.float32)
    x, y = (points.detach().unsqueeze(-1).flatten(1).to(dtype) for points in (x, y))
    if int(x.shape[1]) != int(y.shape[1]):
        raise Invalid(f"x has {x.shape[1]} features and y has {y.shape[1]}. Make them agree.")
    # The shortcut through a matrix product loses the digits that tell close points apart.
    distances = torch.cdist(x, y, compute_mode="donot_use_mm_for_euclid_dist")
    of_x, of_y = _batch("batch_x", batch_x, x), _batch("batch_y", batch_y, y)
    apart = of_x[:, None] != of_y[None]
    if not _context.is_export() and apart.all(1).any():
        raise Invalid("a batch of x has no points in y. Give batch_x and batch_y the same batches.")
    return distances.masked_fill(apart, math.inf).argmin(1)


def _batch(name: str, batch: Any, points: torch.Tensor) -> torch.Tensor:
    if batch is None or (isinstance(batch, list) and not batch):
        return torch.zeros_like(points[:, 0], dtype=torch.long)
    if not isinstance(of_type(name, batch, torch.Tensor, list), torch.Tensor):
        batch = torch.tensor(batch, device=points.device)
    is_unsorted = not _context.is_export() and bool((batch.flatten().diff() < 0).any())
    if batch.dim() != 1 or int(batch.shape[0]) != int(points.shape[0]) or is_unsorted:
        raise Invalid(f"{name} is {batch}. Pass a sorted index for each of {len(points)} points.")
    return batch
