"""Finds the layers of a network in its graph, however it was written, and measures the gradient in each."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from ..engine.backward import Cotangents
from ..ops.op import Array
from .activations import Activation, find_activations
from .gradients import contributions, joint_size, numbers, size
from .listing import Listing

_FAR_BELOW = 4  # times the typical input of the units that are on


class Layer(NamedTuple):
    """The products with weights that lie equally deep in the graph, and all up to the next such products.

    `gradient` is the norm at its weighted sums. It equals the next layer's `gradient`, times that layer's
    `weight_factor`, times this one's `activation_factor`. What does not apply is None.
    """

    name: str
    activation: str
    gradient: float
    weight_gradient: float | None
    activation_factor: float | None
    weight_factor: float | None
    units: int = 0
    dead: float | None = None  # the share of its rectifiers that are off for every example
    far_off: float | None = None  # the share that are far from being on
    saturated: float | None = None  # the share of its outputs at which its activation has levelled off
    stuck: float | None = None  # in the last layer, the share that are saturated at the wrong end


def _ratio(top: float | None, bottom: float | None) -> float | None:
    return None if top is None or not bottom else top / bottom


class _Network:
    def __init__(self, listing: Listing, found: Cotangents) -> None:
        self.listing, self.found = listing, found
        self.depths: list[int] = []  # how many products with weights lead up to each entry
        products = []
        for entry, inputs in enumerate(listing.inputs):
            depth = max([self.depths[each] for each in inputs], default=0)
            if inputs and self._has_weights(entry):
                products.append(entry)
                depth += 1
            self.depths.append(depth)

        whole_sums, feeds_a_product, is_product = dict[int, int](), set[int](), set(products)
        for entry in reversed(range(len(listing))):
            users = listing.users[entry]
            whole_sums[entry] = whole_sums[users[0]] if len(users) == 1 and self._adds_up(users[0], entry) else entry
            if entry in feeds_a_product or entry in is_product:
                feeds_a_product.update(listing.inputs[entry])
        # A penalty on the weights is a product with them too, but it leads to no later layer.
        deepest = max(self.depths)
        self.sums: defaultdict[int, dict[int, list[int]]] = defaultdict(dict)  # by depth, each with its products
        for product in products:
            whole = whole_sums[product]
            if whole in feeds_a_product or self.depths[product] == deepest:
                self.sums[self.depths[whole]].setdefault(whole, []).append(product)
        self.activations: defaultdict[int, list[Activation]] = defaultdict(list)
        candidates = [entry for entry, depth in enumerate(self.depths) if depth and entry not in is_product]
        for activation in find_activations(listing, candidates, feeds_a_product):
            depth = self.depths[activation.after]
            if activation.after in feeds_a_product or activation.before in self.sums.get(depth, ()):
                self.activations[depth].append(activation)
        self.skipped = {  # the depths from which a path goes round the next weights
            self.depths[each]
            for entry in feeds_a_product - is_product
            for each in listing.inputs[entry]
            if 0 < self.depths[each] < self.depths[entry]
        }

    def _has_weights(self, entry: int) -> bool:
        listing, name = self.listing, self.listing.op_name(entry)
        factors = listing.operands[entry][:2]
        if name in ("matmul", "affine"):
            return factors[0] != factors[1] and any(each is None or not self.depths[each] for each in factors)
        if name != "multiply" or listing.shape(entry) or factors[0] == factors[1]:
            return False
        is_a_term = all(self._adds_up(user, entry) or listing.is_activation(user) for user in listing.users[entry])
        return is_a_term and any(each is not None and listing.op_name(each) == "leaf" for each in factors)

    def _adds_up(self, user: int, entry: int) -> bool:
        name, shape = self.listing.op_name(user), self.listing.shape(entry)
        if name == "add":
            return self.listing.shape(user) == shape
        return (name == "stack" and not shape) or (name == "sum" and self.listing.op_name(entry) == "stack")

    def gradient(self, entries: list[int]) -> float:
        gradients = (self.found.get(self.listing.op_node(entry)) for entry in entries)
        return joint_size([size(g) for g in gradients if g is not None])

    def passed_back(self, products: list[int]) -> float | None:
        """The norm of what the products give to the layers before them."""
        totals: dict[int, Array] = {}
        for product in products:
            node = self.listing.op_node(product)
            shares = contributions(node, self.found[node]) if node in self.found else [0.0] * len(node.args)
            for operand, share in zip(self.listing.operands[product][:2], shares):
                if operand is not None and self.depths[operand] and share is not None:
                    totals[operand] = totals.get(operand, 0.0) + share
        return joint_size(list(map(size, totals.values()))) if totals else None

    def weights(self, products: list[int]) -> list[int]:
        """The leaves that they multiply by. In the first layer, the inputs may be leaves too, but are left out."""
        listing = self.listing
        sources = dict.fromkeys(
            each for product in products for each in listing.operands[product][:2] if each is not None
        )
        waiting = [each for each in sources if not self.depths[each]]
        for entry in waiting:
            waiting += [each for each in listing.inputs[entry] if each not in sources]
            sources |= dict.fromkeys(listing.inputs[entry])
        leaves = [entry for entry in waiting if listing.op_name(entry) == "leaf"]
        known = [leaf for leaf in leaves if listing.nodes[leaf] in listing.found.parameters]
        return known or [leaf for leaf in leaves if "w" in (listing.names[leaf] or "").lower()] or leaves

    def name(self, weights: list[int]) -> str:
        """What their names start with, such as "layers.0" or "W[2]"."""
        names = [self.listing.names[each] or "" for each in weights]
        parts = zip(*(re.split(r"(?=[.\[])", name) for name in names))
        shared = "".join(alike[0] for alike in takewhile(lambda alike: len(set(alike)) == 1, parts))
        nearest = self.listing.found.parameters.get(self.listing.op_node(weights[0]), "") if weights else ""
        return re.sub(r"\.(weight|neurons.*)$", "", shared or nearest)

    def rectifiers(self, depth: int, weights: list[int]) -> tuple[Array, Array]:
        """For each rectifier: whether it is off for every example, and its highest input."""
        widths = {length for each in weights for length in self.listing.shape(each)}
        units: dict[Hashable, Array] = {}
        for activation in self.activations[depth]:
            if activation.off is None:
                continue
            both, unit = np.stack([~activation.off, activation.x]), activation.after
            if shape := activation.x.shape:
                choices = [1, 3] if len(shape) == 4 else [len(shape) - 1, len(shape) - 2][: len(shape)]
                axis = next((each for each in choices if shape[each] in widths), choices[0])
                both, unit = np.moveaxis(both, axis + 1, 1).reshape(2, shape[axis], -1).max(2), -shape[axis]
            elif products := self.sums[depth].get(activation.before):  # one neuron is called for each example
                unit = min(self.weights(products), default=unit)
            units[unit] = np.maximum(units.get(unit, -np.inf), both.reshape(2, -1))
        ever_on, highest = np.concatenate([np.zeros((2, 0)), *units.values()], axis=1)
        return ever_on == 0, highest

    def stuck(self, activations: list[Activation]) -> float:
        """The share of saturated outputs that the loss would move back, but hardly can."""
        loss, count = size(self.listing.data[self.listing.outputs[0]]), sum(each.x.size for each in activations)
        stuck = 0
        for each in activations:
            g = numbers(self.found.get(self.listing.op_node(each.after), 0.0))
            stuck += int(np.count_nonzero(each.flat & (g * each.x > 0) & (np.abs(g * each.slope) * count < loss / 100)))
        return stuck / count


def measure_layers(listing: Listing, found: Cotangents) -> list[Layer]:
    network = _Network(listing, found)
    depths = sorted(depth for depth, sums in network.sums.items() if sums)
    products = [[product for terms in network.sums[depth].values() for product in terms] for depth in depths]
    passed_back = [*map(network.passed_back, products), None]
    layers, uses = [], Counter[str]()
    for place, depth in enumerate(depths):
        weights, activations = network.weights(products[place]), network.activations[depth]
        gradient = network.gradient(list(network.sums[depth]))
        after = (
            passed_back[place + 1]
            if place + 1 < len(depths) or not activations
            else network.gradient([each.after for each in activations])
        )
        name = network.name(weights) or f"layer {place + 1}"
        uses[name] += 1
        layer = Layer(
            name=name if uses[name] == 1 else f"{name}, use {uses[name]}",
            activation=", ".join(
                [*dict.fromkeys(each.name for each in activations), *["skip"] * (depth in network.skipped)]
            ),
            gradient=gradient,
            weight_gradient=network.gradient(weights) if weights else None,
            activation_factor=_ratio(gradient, after),
            weight_factor=_ratio(passed_back[place], gradient),
        )
        dead, highest = network.rectifiers(depth, weights)
        if len(dead):
            typical = 0.0 if dead.all() else math.sqrt(np.mean(highest[~dead] ** 2))
            far_off = float(np.mean(dead & (highest <= -_FAR_BELOW * typical)))
            layer = layer._replace(units=len(dead), dead=float(dead.mean()), far_off=far_off)
        if bounded := [each for each in activations if each.flat is not None]:
            saturated = float(np.concatenate([np.ravel(each.flat) for each in bounded if each.flat is not None]).mean())
            layer = layer._replace(saturated=saturated, stuck=network.stuck(bounded) if depth == depths[-1] else None)
        layers.append(layer)
    return layers
