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
from ..engine.graph import Node
from ..ops.op import Array
from .listing import Listing
from .replay import contributions, joint_size, local_derivatives, numbers, size

_STEEPEST = {"tanh": 1.0, "sigmoid": 0.25}
_RECTIFIERS = ("relu", "maximum")
FLAT = 0.04  # of the steepest slope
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
    saturated: float | None = None  # the share of its outputs at which a sigmoid or tanh is nearly flat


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
        self.nonlinear: defaultdict[int, list[int]] = defaultdict(list)
        for entry, depth in enumerate(self.depths):
            if not (depth and listing.is_activation(entry)) or listing.op_name(entry).endswith("softmax"):
                continue
            if entry in feeds_a_product or listing.inputs[entry][0] in self.sums.get(depth, ()):
                self.nonlinear[depth].append(entry)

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

    def rectifiers(self, depth: int, weights: list[int]) -> Array:
        """For each rectifier, how far above its threshold its input ever is."""
        listing, highest = self.listing, dict[Hashable, Array]()
        widths = {length for each in weights for length in listing.shape(each)}
        for entry in self.nonlinear[depth]:
            if listing.op_name(entry) not in _RECTIFIERS:
                continue
            (before,), unit = listing.inputs[entry], entry
            threshold = sum(float(arg) for arg in listing.op_node(entry).args if type(arg) is not Node)
            x = np.asarray(numbers(listing.data[before]) - threshold)
            if x.ndim:
                choices = [1, 3] if x.ndim == 4 else [x.ndim - 1, x.ndim - 2][: x.ndim]
                axis = next((each for each in choices if x.shape[each] in widths), choices[0])
                x, unit = np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1).max(1, initial=-np.inf), -x.shape[axis]
            elif products := self.sums[depth].get(before):  # one neuron is called for each example
                unit = min(self.weights(products), default=entry)
            highest[unit] = np.maximum(highest.get(unit, -np.inf), x.reshape(-1))
        return np.concatenate([np.zeros(0), *highest.values()])

    def flat_outputs(self, depth: int) -> Array:
        flags = [np.zeros(0, bool)]
        for entry in self.nonlinear[depth]:
            if steepest := _STEEPEST.get(self.listing.op_name(entry)):
                flags.append(np.ravel(local_derivatives(self.listing.op_node(entry))[0]) < FLAT * steepest)
        return np.concatenate(flags)


def measure_layers(listing: Listing, found: Cotangents) -> list[Layer]:
    network = _Network(listing, found)
    depths = sorted(depth for depth, sums in network.sums.items() if sums)
    products = [[product for terms in network.sums[depth].values() for product in terms] for depth in depths]
    passed_back = [*map(network.passed_back, products), None]
    layers, uses = [], Counter[str]()
    for place, depth in enumerate(depths):
        weights, activations = network.weights(products[place]), network.nonlinear[depth]
        gradient = network.gradient(list(network.sums[depth]))
        after = passed_back[place + 1] if place + 1 < len(depths) or not activations else network.gradient(activations)
        name = network.name(weights) or f"layer {place + 1}"
        uses[name] += 1
        layer = Layer(
            name=name if uses[name] == 1 else f"{name}, use {uses[name]}",
            activation=", ".join(dict.fromkeys(map(listing.op_name, activations))),
            gradient=gradient,
            weight_gradient=network.gradient(weights) if weights else None,
            activation_factor=_ratio(gradient, after),
            weight_factor=_ratio(passed_back[place], gradient),
        )
        if len(highest := network.rectifiers(depth, weights)):
            typical = math.sqrt(np.mean(highest[highest > 0] ** 2)) if (highest > 0).any() else 0.0
            dead, far_off = float(np.mean(highest <= 0)), float(np.mean(highest <= -_FAR_BELOW * typical))
            layer = layer._replace(units=len(highest), dead=dead, far_off=far_off)
        if len(flat := network.flat_outputs(depth)):
            layer = layer._replace(saturated=float(flat.mean()))
        layers.append(layer)
    return layers
