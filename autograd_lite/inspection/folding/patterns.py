"""Finds sums, neurons, and parts that stand side by side. Each function gives the same ops in fewer parts."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable

from ..listing import Listing
from .parts import Fold, Part, Wiring, signature

_PRODUCTS = ("multiply", "matmul", "affine")


def fold_neurons(listing: Listing, parts: list[Part]) -> list[Part]:
    """A sum takes in its partial sums and products. With an activation after it, it is a neuron or a layer."""
    outputs = set(listing.outputs)
    loose = {part for part in parts if isinstance(part, int) and len(listing.users[part]) == 1} - outputs
    modules = {part.ops[-1]: part for part in parts if isinstance(part, Fold) and part.kind == "module"}

    def sum_ending_at(root: int) -> list[int]:
        found = [root]
        for entry in found:
            name = listing.op_name(entry)
            if name == "sum":
                found += [each for each in listing.inputs[entry] if each in loose and listing.op_name(each) == "stack"]
            elif name in ("add", "stack"):
                terms = (each for each in listing.inputs[entry] if each in loose)
                found += [each for each in terms if listing.op_name(each) in _PRODUCTS or listing.is_partial_sum(each)]
        return sorted(found)

    folded: list[Part] = []
    taken: set[Part] = set()
    for part in reversed(parts):
        if part in taken:
            continue
        inside: list[Part] = []
        if isinstance(part, int) and listing.is_activation(part) and len(listing.inputs[part]) == 1:
            (before,) = listing.inputs[part]
            if before in loose and listing.op_name(before) in ("add", "sum", *_PRODUCTS):
                inside = [*sum_ending_at(before), part]
            elif before in modules and len(modules[before].ops) == 1 and len(listing.users[before]) == 1:
                inside = [modules[before], part]
            kind = "layer" if listing.shape(part) else "neuron"
        elif isinstance(part, int) and listing.op_name(part) in ("add", "sum"):
            inside, kind = [*sum_ending_at(part)], "sum"
        if len(inside) > 1:
            taken.update(inside)
            part = Fold(kind, inside, family=signature(listing, part))
        folded.append(part)
    return folded[::-1]


def merge_calls(listing: Listing, parts: list[Part]) -> list[Part]:
    """Calls of one module that do not depend on each other, such as one for each example, become a single fold."""

    def merged(calls: list[Part]) -> Fold:
        folds = [call for call in calls if isinstance(call, Fold)]
        inside, first = [part for fold in folds for part in fold.parts], folds[0]
        return Fold("module", inside, name=first.name, family=first.family, block=first.block, calls=len(folds))

    blocks = [None if isinstance(part, int) or part.block is None else id(part.block) for part in parts]
    called = [block for block in blocks if block]
    return parts if len(set(called)) == len(called) else _merge_by_rank(listing, parts, blocks, merged)


def fold_parallel(listing: Listing, parts: list[Part]) -> list[Part]:
    """Parts that are alike and equally deep, such as the neurons of a layer."""
    signatures = [signature(listing, part) for part in parts]
    return _merge_by_rank(
        listing, parts, signatures, lambda alike: Fold("parallel", alike, family=signature(listing, alike[0]))
    )


def _merge_by_rank(
    listing: Listing, parts: list[Part], keys: list[Hashable] | list[int | None], merged: Callable[[list[Part]], Fold]
) -> list[Part]:
    """No path joins two parts of one rank, so merging those makes no cycle."""
    wiring = Wiring(listing, parts)
    groups: defaultdict[Hashable, list[int]] = defaultdict(list)
    for place, (rank, key) in enumerate(zip(wiring.ranks(), keys)):
        groups[place if key is None else (rank, key)].append(place)
    members: dict[int, list[int]] = {}  # by the place of the first
    for group in groups.values():
        worthwhile = len(group) > (2 if isinstance(parts[group[0]], int) else 1)
        members |= {group[0]: group} if worthwhile else {place: [place] for place in group}
    if len(members) == len(parts):
        return parts

    # Sort them topologically again, as near to the order of recording as that allows.
    leader = {place: first for first, group in members.items() for place in group}
    users: defaultdict[int, list[int]] = defaultdict(list)
    missing = dict.fromkeys(members, 0)
    for place, inputs in enumerate(wiring.inputs):
        missing[leader[place]] += len(inputs)
        for each in inputs:
            users[leader[each]].append(leader[place])
    ready, ordered = sorted(first for first, count in missing.items() if not count), []
    while ready:
        first = heapq.heappop(ready)
        ordered.append(parts[first] if len(members[first]) == 1 else merged([parts[each] for each in members[first]]))
        for user in users[first]:
            missing[user] -= 1
            if not missing[user]:
                heapq.heappush(ready, user)
    return ordered
