"""Writes muon.json: what torch.optim.Muon does in three steps. Run it in this folder."""

import json
from pathlib import Path

import torch

torch.manual_seed(1)
cases = []
for shape in [(6, 10), (12, 5)]:
    start, *gradients = (torch.randint(-64, 64, shape) / 64 for _ in range(4))
    weight = torch.nn.Parameter(start.clone())
    muon = torch.optim.Muon([weight], lr=0.1, weight_decay=0.2, adjust_lr_fn="match_rms_adamw")
    for gradient in gradients:
        weight.grad = gradient
        muon.step()
    cases.append(
        {
            "start": start.tolist(),
            "gradients": [gradient.tolist() for gradient in gradients],
            "end": weight.detach().double().round(decimals=5).tolist(),
        }
    )
Path("muon.json").write_text(json.dumps(cases, separators=(",", ":")) + "\n")
