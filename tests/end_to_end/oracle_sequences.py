"""The layers on sequences in PyTorch, for oracle.py. Inputs have the axes [samples, channels, positions]."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional as F

ACTIVATIONS = {"gelu": F.gelu, "silu": F.silu, "gelu_tanh": lambda x: F.gelu(x, approximate="tanh")}


@dataclass
class Tokens:
    """What an embedding leaves for the layers after it."""

    vocabulary: int
    end_token: int
    table: torch.Tensor | None = None
    documents: torch.Tensor | None = None
    positions: torch.Tensor | None = None

    def __deepcopy__(self, _):
        return self


class Linear(nn.Linear):
    def forward(self, x):
        return super().forward(x.mT).mT


class Tied(nn.Module):
    def __init__(self, tokens, bias):
        super().__init__()
        self.tokens, self.bias = tokens, nn.Parameter(torch.zeros(tokens.vocabulary)) if bias else None

    def forward(self, x):
        return F.linear(x.mT, self.tokens.table, self.bias).mT


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class RmsNorm(nn.RMSNorm):
    def forward(self, x):
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


class Patches(nn.Module):
    def __init__(self, x, size, width):
        super().__init__()
        self.proj = nn.Conv2d(x.shape[1], width, size, size)
        self.pos_embed = nn.Parameter(torch.zeros(1, self.proj(x)[0, 0].numel(), width))

    def forward(self, x):
        return self.proj(x).flatten(2) + self.pos_embed.mT


class Embedding(nn.Module):
    def __init__(self, x, shared, width, positions=True):
        super().__init__()
        self.shared, self.tokens = shared, nn.Embedding(shared.vocabulary, width)
        self.positions = nn.Embedding(x.shape[1], width) if positions else None

    def forward(self, x):
        shared = self.shared
        shared.table = self.tokens.weight
        shared.documents = F.pad(x == shared.end_token, (1, -1)).cumsum(1)
        shared.positions = (shared.documents[:, :, None] == shared.documents[:, None]).tril(-1).sum(2)
        return (self.tokens(x) + (self.positions(shared.positions) if self.positions else 0)).mT


class Attention(nn.Module):
    def __init__(self, width, shared, heads, kv_heads=None, causal=False, rotary=False, bias=True):
        super().__init__()
        self.shared, self.causal, self.rotary = shared, causal, rotary
        self.size, self.counts = width // heads, [heads, kv_heads or heads, kv_heads or heads]
        self.qkv, self.proj = (
            nn.Linear(width, sum(self.counts) * self.size, bias),
            nn.Linear(width, width, bias),
        )

    def rotated(self, x):
        positions = self.shared.positions
        positions = torch.arange(x.shape[2], device=x.device)[None] if positions is None else positions
        frequencies = 1e4 ** -(torch.arange(0, self.size, 2, device=x.device).double() / self.size)
        angles = positions[:, None, :, None] * frequencies
        cos, sin, (first, second) = angles.cos(), angles.sin(), x.chunk(2, -1)
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)

    def forward(self, x):
        q, k, v = self.qkv(x.mT).unflatten(2, (-1, self.size)).transpose(1, 2).split(self.counts, 1)
        if self.rotary:
            q, k = self.rotated(q), self.rotated(k)
        mask = {"is_causal": self.causal}
        if (documents := self.shared.documents) is not None:
            seen = documents[:, None, :, None] == documents[:, None, None]
            mask = {"attn_mask": seen.tril() if self.causal else seen}
        y = F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **mask)
        return self.proj(y.transpose(1, 2).flatten(2)).mT


class Mlp(nn.Module):
    def __init__(self, width, hidden=None, activation="gelu", gated=False, bias=True):
        super().__init__()
        hidden, self.activation, self.gated = hidden or 4 * width, ACTIVATIONS[activation], gated
        self.fc1, self.fc2 = Linear(width, hidden * (1 + gated), bias), Linear(hidden, width, bias)

    def forward(self, x):
        gate, *value = self.fc1(x).chunk(1 + self.gated, 1)
        return self.fc2(self.activation(gate) * value[0] if value else self.activation(gate))


class Transformer(nn.Module):
    def __init__(self, width, shared, norm="layer_norm", bias=True, **options):
        super().__init__()
        of_mlp = {key: options.pop(key) for key in ("hidden", "activation", "gated") if key in options}
        make_norm = nn.RMSNorm if norm == "rms_norm" else nn.LayerNorm
        self.norm1, self.attn = make_norm(width, 1e-5), Attention(width, shared, bias=bias, **options)
        self.norm2, self.mlp = make_norm(width, 1e-5), Mlp(width, bias=bias, **of_mlp)

    def forward(self, x):
        x = x + self.attn(self.norm1(x.mT).mT)
        return x + self.mlp(self.norm2(x.mT).mT)


def layer(kind, options, x, tokens):
    """Returns None unless the layer is one for sequences, or treats a sequence in a way of its own."""
    shorthand = {"embedding": "width", "attention": "heads", "transformer": "heads", "linear": "features"}
    if kind in shorthand and not isinstance(options, dict):
        options = {shorthand[kind]: options}
    width = x.shape[1]

    def linear():
        features, bias = options["features"], options.get("bias", True)
        if options.get("tied"):
            return Tied(tokens, bias)
        return Linear(width, tokens.vocabulary if features == "auto" else features, bias)

    makers = {
        "rms_norm": lambda: RmsNorm(width, options.get("eps", 1e-5)),
        "patches": lambda: Patches(x, **options),
        "embedding": lambda: Embedding(x, tokens, **options),
        "attention": lambda: Attention(width, tokens, **options),
        "mlp": lambda: Mlp(width, **options),
        "transformer": lambda: Transformer(width, tokens, **options),
    }
    if x.dim() == 3:
        makers |= {
            "linear": linear,
            "flatten": lambda: Function(lambda x: x.mT.flatten(1)),
            "global_avg_pool": lambda: Function(lambda x: x.mean(2)),
        }
    return makers[kind]() if kind in makers else None
