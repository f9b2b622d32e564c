"""Neural networks on autograd_lite, with PyTorch's names, defaults and weight layouts."""

# ruff: noqa: F401
# mypy: implicit-reexport

# Tells ag.jit that this package never changes its own functions or globals, and that it searches a Block's attributes
# by name only to find modules and parameters. Messages then name the user's line, and not one in here.
__autograd_lite_layers__ = True

import typing as _typing

from . import init, scalar
from .criteria import (
    BCELoss,
    BCEWithLogitsLoss,
    CosineEmbeddingLoss,
    CrossEntropyLoss,
    GaussianNLLLoss,
    HingeEmbeddingLoss,
    HingeLoss,
    HuberLoss,
    KLDivLoss,
    L1Loss,
    MarginRankingLoss,
    MSELoss,
    MultiMarginLoss,
    NLLLoss,
    PoissonNLLLoss,
    SmoothL1Loss,
    TripletMarginLoss,
    TripletMarginWithDistanceLoss,
)
from .io.checkpoints import load, save
from .layers.activations import (
    ELU,
    GELU,
    GLU,
    SELU,
    Hardsigmoid,
    Hardswish,
    Hardtanh,
    LeakyReLU,
    LogSigmoid,
    LogSoftmax,
    Mish,
    PReLU,
    ReLU,
    ReLU6,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Softsign,
    Tanh,
    elu,
    gelu,
    glu,
    gumbel_softmax,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    log_softmax,
    logsigmoid,
    mish,
    prelu,
    relu,
    relu6,
    selu,
    sigmoid,
    silu,
    softmax,
    softplus,
    softsign,
    tanh,
)
from .layers.attention import MultiheadAttention, scaled_dot_product_attention
from .layers.bags import EmbeddingBag, embedding_bag
from .layers.basic import MLP, Embedding, Flatten, Identity, Linear, Unflatten, embedding, linear, one_hot
from .layers.bilinear import Bilinear, bilinear
from .layers.containers import ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential
from .layers.convolution import (
    Conv1d,
    Conv2d,
    Conv3d,
    ConvTranspose1d,
    ConvTranspose2d,
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
)
from .layers.distances import CosineSimilarity, PairwiseDistance, cosine_similarity, pairwise_distance
from .layers.dropouts import Dropout, Dropout1d, Dropout2d, dropout, dropout1d, dropout2d
from .layers.normalization import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    GroupNorm,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
    LayerNorm,
    RMSNorm,
    batch_norm,
    group_norm,
    instance_norm,
    layer_norm,
    normalize,
    rms_norm,
)
from .layers.padding import (
    CircularPad1d,
    CircularPad2d,
    CircularPad3d,
    ConstantPad1d,
    ConstantPad2d,
    ConstantPad3d,
    ReflectionPad1d,
    ReflectionPad2d,
    ReflectionPad3d,
    ReplicationPad1d,
    ReplicationPad2d,
    ReplicationPad3d,
    ZeroPad1d,
    ZeroPad2d,
    ZeroPad3d,
    pad,
)
from .layers.pooling import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveMaxPool1d,
    AdaptiveMaxPool2d,
    AvgPool1d,
    AvgPool2d,
    MaxPool1d,
    MaxPool2d,
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    avg_pool1d,
    avg_pool2d,
    max_pool1d,
    max_pool2d,
)
from .layers.recurrent import GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell
from .layers.resizing import PixelShuffle, PixelUnshuffle, Upsample, interpolate, pixel_shuffle, pixel_unshuffle
from .layers.transformer import (
    Transformer,
    TransformerDecoder,
    TransformerDecoderLayer,
    TransformerEncoder,
    TransformerEncoderLayer,
)
from .losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cosine_embedding_loss,
    cross_entropy,
    gaussian_nll_loss,
    hinge_embedding_loss,
    hinge_loss,
    huber_loss,
    kl_div,
    l1_loss,
    margin_ranking_loss,
    mse_loss,
    multi_margin_loss,
    nll_loss,
    poisson_nll_loss,
    smooth_l1_loss,
    triplet_margin_loss,
    triplet_margin_with_distance_loss,
)
from .module import Module
from .optim.clipping import clip_grad_norm_, clip_grad_value_
from .optim.lbfgs import LBFGS
from .optim.optimizer import Optimizer
from .optim.optimizers import SGD, Adagrad, Adam, AdamW, RMSprop, SparseAdam
from .optim.schedules import (
    ConstantLR,
    CosineAnnealingLR,
    CosineAnnealingWarmRestarts,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    LRScheduler,
    MultiStepLR,
    OneCycleLR,
    PolynomialLR,
    ReduceLROnPlateau,
    SequentialLR,
    StepLR,
)
from .parameter import Buffer, Parameter
from .stateless import functional_call
from .train.history import History
from .train.metrics import accuracy
from .train.training import evaluate, fit, predict

# The names above. Importing from a submodule also binds that here, as `layers` or `losses`: those are not public.
__all__ = ["init", "scalar", *(name for name, item in vars().items() if callable(item))]

if not _typing.TYPE_CHECKING:

    def __getattr__(name):
        flat = {"functional": "F.relu, write nn.relu", "utils": "nn.utils.clip_grad_norm_, write nn.clip_grad_norm_"}
        hint = f". It is one flat namespace: for PyTorch's {flat[name]}." if name in flat else ""
        raise AttributeError(f"module 'nn' has no attribute {name!r}{hint}")
