"""The transformer's layers (Vaswani et al., 2017), and stacks of them."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

import autograd_lite as ag

from .. import init
from ..arguments import check_counts
from ..module import Module
from .activations import as_function
from .attention import MultiheadAttention
from .basic import Linear
from .containers import ModuleList
from .dropouts import Dropout
from .normalization import LayerNorm


class _Layer(Module):
    decodes: bool

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Any], Any] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        *,
        dtype: Any = np.float64,
        rng: Any = None,
    ) -> None:
        rng = np.random.default_rng(rng)

        def attention() -> MultiheadAttention:
            return MultiheadAttention(d_model, nhead, dropout, bias, batch_first=batch_first, dtype=dtype, rng=rng)

        def norm() -> LayerNorm:
            return LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)

        self.self_attn = attention()
        if self.decodes:
            self.multihead_attn = attention()
        self.linear1 = Linear(d_model, dim_feedforward, bias, dtype=dtype, rng=rng)
        self.dropout = Dropout(dropout, rng=rng)
        self.linear2 = Linear(dim_feedforward, d_model, bias, dtype=dtype, rng=rng)
        self.norm1, self.norm2 = norm(), norm()
        if self.decodes:
            self.norm3 = norm()
        self.dropout1, self.dropout2 = Dropout(dropout, rng=rng), Dropout(dropout, rng=rng)
        if self.decodes:
            self.dropout3 = Dropout(dropout, rng=rng)
        self.activation, self.norm_first = as_function(activation), norm_first

    def _residual(self, x: Any, branch: Callable[[Any], Any], norm: Module, dropout: Module) -> Any:
        return x + dropout(branch(norm(x))) if self.norm_first else norm(x + dropout(branch(x)))

    def _attend_to_itself(self, x: Any, mask: Any, padding_mask: Any, is_causal: bool) -> Any:
        def branch(x: Any) -> Any:
            return self.self_attn(x, x, x, padding_mask, need_weights=False, attn_mask=mask, is_causal=is_causal)[0]

        return self._residual(ag.asarray(x), branch, self.norm1, self.dropout1)

    def _feed_forward(self, x: Any) -> Any:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


class TransformerEncoderLayer(_Layer):
    """Self-attention and then a two-layer network, each with a residual connection and a LayerNorm.

    >>> layer = nn.TransformerEncoderLayer(8, 2, 32, batch_first=True)
    >>> layer(np.ones((5, 7, 8)), is_causal=True).shape
    (5, 7, 8)
    """

    decodes = False

    def forward(self, src: Any, src_mask: Any = None, src_key_padding_mask: Any = None, is_causal: bool = False) -> Any:
        x = self._attend_to_itself(src, src_mask, src_key_padding_mask, is_causal)
        return self._residual(x, self._feed_forward, self.norm2, self.dropout2)


class TransformerDecoderLayer(_Layer):
    """`TransformerEncoderLayer`, with attention to the encoder's output in the middle.

    >>> nn.TransformerDecoderLayer(8, 2, 32)(np.ones((7, 5, 8)), np.ones((9, 5, 8))).shape
    (7, 5, 8)
    """

    decodes = True

    def forward(
        self,
        tgt: Any,
        memory: Any,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Any:
        def attend_to_memory(x: Any) -> Any:
            options = {"need_weights": False, "attn_mask": memory_mask, "is_causal": memory_is_causal}
            return self.multihead_attn(x, memory, memory, memory_key_padding_mask, **options)[0]

        x = self._attend_to_itself(tgt, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        x = self._residual(x, attend_to_memory, self.norm2, self.dropout2)
        return self._residual(x, self._feed_forward, self.norm3, self.dropout3)


class _Stack(Module):
    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        check_counts(num_layers=num_layers)
        self.layers = ModuleList(copy.deepcopy(layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def _through_all(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        for layer in self.layers:
            x = layer(x, *args, **kwargs)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """Copies of one layer, in a row. As in PyTorch, all start with the same weights.

    >>> nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 32), 3)(np.ones((7, 5, 8))).shape
    (7, 5, 8)
    """

    def __init__(
        self, encoder_layer: Module, num_layers: int, norm: Module | None = None, enable_nested_tensor: bool = True
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(self, src: Any, mask: Any = None, src_key_padding_mask: Any = None, is_causal: bool = False) -> Any:
        return self._through_all(src, mask, src_key_padding_mask, is_causal)


class TransformerDecoder(_Stack):
    """Copies of one decoder layer, in a row. It is called as that layer is.

    >>> nn.TransformerDecoder(nn.TransformerDecoderLayer(8, 2, 32), 3)(np.ones((7, 8)), np.ones((9, 8))).shape
    (7, 8)
    """

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(self, tgt: Any, memory: Any, *masks: Any, **named_masks: Any) -> Any:
        return self._through_all(tgt, memory, *masks, **named_masks)


class Transformer(Module):
    """An encoder and a decoder. Other keywords are those of `TransformerEncoderLayer`.

    >>> model = nn.Transformer(8, 2, 1, 1, 32)
    >>> model(np.ones((9, 5, 8)), np.ones((7, 5, 8)), tgt_mask=model.generate_square_subsequent_mask(7)).shape
    (7, 5, 8)
    """

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Any], Any] = "relu",
        *,
        rng: Any = None,
        **options: Any,
    ) -> None:
        settings, rng = (d_model, nhead, dim_feedforward, dropout, activation), np.random.default_rng(rng)
        encoding = TransformerEncoderLayer(*settings, rng=rng, **options)
        decoding = TransformerDecoderLayer(*settings, rng=rng, **options)
        self.encoder = TransformerEncoder(encoding, num_encoder_layers, copy.deepcopy(encoding.norm1))
        self.decoder = TransformerDecoder(decoding, num_decoder_layers, copy.deepcopy(decoding.norm1))
        self.d_model, self.nhead = d_model, nhead
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter, rng=rng)

    def forward(
        self,
        src: Any,
        tgt: Any,
        src_mask: Any = None,
        tgt_mask: Any = None,
        memory_mask: Any = None,
        src_key_padding_mask: Any = None,
        tgt_key_padding_mask: Any = None,
        memory_key_padding_mask: Any = None,
        src_is_causal: bool = False,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Any:
        memory = self.encoder(src, src_mask, src_key_padding_mask, src_is_causal)
        masks = tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask
        return self.decoder(tgt, memory, *masks, tgt_is_causal, memory_is_causal)

    @staticmethod
    def generate_square_subsequent_mask(sz: int, dtype: Any = np.float64) -> np.ndarray:
        """The mask that hides later positions: -inf above the diagonal, and 0 elsewhere."""
        return np.triu(np.full((sz, sz), -np.inf, dtype), 1)
