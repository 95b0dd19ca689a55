#!/usr/bin/env python3
"""Time one PyTorch training step of a language model and print one JSON line.

A step gathers windows from tokens held on the GPU, and runs forward, next-token cross-entropy, backward,
clipping and AdamW. bf16 compute, fp32 master weights, no dropout. The models are written as a tuned
PyTorch trainer writes them: joined projections, a padded vocabulary and cuDNN's attention.
The modes are those of torch_peer.py.
"""

from collections.abc import Callable
from typing import NamedTuple

from torch_peer import Step, arguments, measure, training_step

import torch  # isort: skip  (after torch_peer, which starts the clock)
from torch import nn  # isort: skip
from torch.nn import functional as F  # isort: skip
from torch.nn.attention import SDPBackend, sdpa_kernel  # isort: skip


class Workload(NamedTuple):
    is_llama: bool  # RMS norm, rotary positions, SwiGLU and no biases; otherwise GPT-2
    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    vocabulary: int
    context: int
    batch: int


WORKLOADS = {
    "gpt2": Workload(False, 12, 768, 3072, 12, 12, 50304, 1024, 32),
    "smollm2_135m": Workload(True, 30, 576, 1536, 9, 3, 49152, 2048, 16),
    "llama_1b": Workload(True, 16, 2048, 8192, 32, 8, 128256, 2048, 8),
}


def norm(w: Workload) -> nn.Module:
    return nn.RMSNorm(w.width, eps=1e-5) if w.is_llama else nn.LayerNorm(w.width)


def rotated(x: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
    first, second = x.chunk(2, -1)
    cos, sin = angles
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).type_as(x)


class Block(nn.Module):
    def __init__(self, w: Workload) -> None:
        super().__init__()
        self.w, bias = w, not w.is_llama
        self.norm1, self.norm2 = norm(w), norm(w)
        self.qkv = nn.Linear(w.width, (w.heads + 2 * w.kv_heads) * w.width // w.heads, bias)
        self.out = nn.Linear(w.width, w.width, bias)
        self.up = nn.Linear(w.width, w.hidden * (2 if w.is_llama else 1), bias)
        self.down = nn.Linear(w.hidden, w.width, bias)

    def forward(self, x: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
        w = self.w
        heads = self.qkv(self.norm1(x)).unflatten(-1, (-1, w.width // w.heads))
        q, k, v = heads.split([w.heads, w.kv_heads, w.kv_heads], 2)
        if w.is_llama:
            q, k = rotated(q, angles), rotated(k, angles)
        mixed = F.scaled_dot_product_attention(
            q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), is_causal=True, enable_gqa=w.is_llama
        )
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        up = self.up(self.norm2(x))
        if not w.is_llama:
            return x + self.down(F.gelu(up, approximate="tanh"))
        gate, value = up.chunk(2, -1)
        return x + self.down(F.silu(gate) * value)


class Model(nn.Module):
    def __init__(self, w: Workload) -> None:
        super().__init__()
        self.tokens = nn.Embedding(w.vocabulary, w.width)
        self.positions = None if w.is_llama else nn.Parameter(0.02 * torch.randn(w.context, w.width))
        self.blocks = nn.ModuleList(Block(w) for _ in range(w.layers))
        self.norm = norm(w)
        half = w.width // w.heads // 2
        angles = torch.outer(torch.arange(w.context), 1e4 ** (-torch.arange(half) / half))[:, None]
        self.register_buffer("angles", torch.stack([angles.cos(), angles.sin()]))
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=0.02)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.tokens(tokens)
        x = (x if self.positions is None else x + self.positions).bfloat16()  # a 16-bit residual stream
        for block in self.blocks:
            x = block(x, self.angles)
        return F.linear(self.norm(x), self.tokens.weight)


def language_step(
    w: Workload,
    logits_of: Callable[[torch.Tensor], torch.Tensor],
    optimizer: torch.optim.Optimizer,
    mode: str,
) -> Step:
    tokens = torch.randint(0, w.vocabulary, (1 << 22,), device="cuda")
    window = torch.arange(w.context + 1, device="cuda")

    def loss_of(starts: torch.Tensor) -> torch.Tensor:
        rows = tokens[starts[:, None] + window]
        with torch.autocast("cuda", torch.bfloat16):
            return F.cross_entropy(logits_of(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten())

    step = training_step(loss_of, len(tokens) - w.context - 1, w.batch, optimizer, mode, clip_norm=1.0)
    return sdpa_kernel(SDPBackend.CUDNN_ATTENTION)(step)


def make_step(name: str, mode: str) -> Step:
    with torch.device("cuda"):
        model = Model(WORKLOADS[name])
    optimizer = torch.optim.AdamW(
        model.parameters(), 3e-4, (0.9, 0.95), weight_decay=0.1, fused=True, capturable=True
    )
    return language_step(WORKLOADS[name], model, optimizer, mode)


if __name__ == "__main__":
    chosen = arguments(__doc__, WORKLOADS)
    measure(
        chosen, make_step, "tokens", WORKLOADS[chosen.workload].batch * WORKLOADS[chosen.workload].context
    )
