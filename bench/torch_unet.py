#!/usr/bin/env python3
"""Time one PyTorch training step of gputrain's U-Net, and print one JSON line.

The modes are those of torch_peer.py.
"""

from collections.abc import Sequence

from torch_peer import Step, arguments, conv_bn_relu, measure, training_step

import torch  # isort: skip  (after torch_peer, which starts the clock)
from torch import nn  # isort: skip
from torch.nn import functional as F  # isort: skip

BATCH, SIDE = 32, 256


class UNet(nn.Module):
    def __init__(self, classes: int, widths: Sequence[int] = (32, 64, 128, 256, 512)) -> None:
        super().__init__()

        def twice(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(*conv_bn_relu(inputs, outputs), *conv_bn_relu(outputs, outputs))

        self.encoder = nn.ModuleList(map(twice, [3, *widths], widths))
        self.up = nn.ModuleList(
            nn.ConvTranspose2d(widths[i + 1], widths[i], 2, 2) for i in range(len(widths) - 1)
        )
        self.decoder = nn.ModuleList(twice(2 * width, width) for width in widths[:-1])
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for block in self.encoder:
            x = block(F.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for level in reversed(range(len(self.up))):
            x = self.decoder[level](torch.cat([skips[level], self.up[level](x)], 1))
        return self.head(x)


def make_step(_: str, mode: str) -> Step:
    with torch.device("cuda"):
        images = torch.randint(0, 256, (1024, SIDE, SIDE, 3), dtype=torch.uint8)
        masks = torch.randint(0, 2, (1024, SIDE, SIDE), dtype=torch.uint8)
        model = UNet(2).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0, fused=True, capturable=True)

    def loss_of(rows: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            return F.cross_entropy(model((images[rows].permute(0, 3, 1, 2) - 127.5) / 64), masks[rows].long())

    return training_step(loss_of, len(images), BATCH, optimizer, mode)


if __name__ == "__main__":
    measure(arguments(__doc__, ["unet"]), make_step, "images", BATCH)
