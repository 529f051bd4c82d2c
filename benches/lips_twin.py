"""Trains AV-HuBERT's video front end, a ResNet-18, in plain PyTorch, and logs as ferroseq does."""

import argparse
import json

import torch
from torch import Tensor, nn

# On a CPU this is a little faster than the default.
LAYOUT = torch.channels_last


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.branch = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.PReLU(outputs),
            nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
            nn.BatchNorm2d(outputs),
        )
        narrowed = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.shortcut = nn.Sequential(*narrowed if stride > 1 else [])
        self.activation = nn.PReLU(outputs)

    def forward(self, pictures: Tensor) -> Tensor:
        return self.activation(self.branch(pictures) + self.shortcut(pictures))


class FrontEnd(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv3d(1, 64, (5, 7, 7), (1, 2, 2), (2, 3, 3), bias=False),
            nn.BatchNorm3d(64),
            nn.PReLU(64),
            nn.MaxPool3d((1, 3, 3), (1, 2, 2), (0, 1, 1)),
        )
        widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
        self.trunk = nn.Sequential(*map(Block, widths, widths[1:]))
        self.projection = nn.Linear(512, 16)

    def forward(self, clips: Tensor) -> Tensor:
        frames = self.stem(clips).transpose(1, 2).flatten(0, 1).contiguous(memory_format=LAYOUT)
        return self.projection(self.trunk(frames).mean((2, 3)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ["clips", "frames", "updates"]:
        parser.add_argument(name, type=int)
    options = parser.parse_args()
    model = FrontEnd()
    model.trunk.to(memory_format=LAYOUT)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    clips = torch.randn(options.clips, 1, options.frames, 88, 88)
    for _ in range(options.updates):
        loss = model(clips).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(json.dumps({"loss": loss.item(), "wpb": options.clips * options.frames}), flush=True)


if __name__ == "__main__":
    main()
