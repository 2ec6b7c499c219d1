"""FSDP2 and Hugging Face's Trainer, which know nothing of muster, with a fault planted in one rank.

Usage: faulty_framework.py fsdp2|trainer sleep|uneven|none RANK
"""

import os
import sys
import time

import torch
import torch.distributed as dist

FRAMEWORK, FAULT, CULPRIT = sys.argv[1], sys.argv[2], int(sys.argv[3])
IS_CULPRIT = int(os.environ["RANK"]) == CULPRIT
STEPS = 8


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 8))
        self.steps = 0

    def forward(self, x):
        self.steps += 1
        if IS_CULPRIT and self.steps == 4 and FAULT != "none":
            os.write(2, f"planted {time.time():.3f}\n".encode())
            if FAULT == "uneven":
                sys.exit()
            time.sleep(86400)  # sleep
        return {"loss": self.layers(x).square().mean()}


def train_with_fsdp2():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    model = Model()
    for module in (*model.layers, model):
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(STEPS):
        optimizer.zero_grad()
        model(torch.ones(2, 8))["loss"].backward()
        optimizer.step()
    dist.destroy_process_group()


def train_with_trainer():
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments(
        "output", use_cpu=True, ddp_backend="gloo", max_steps=STEPS, save_steps=2, report_to=[]
    )
    Trainer(Model(), arguments, train_dataset=[{"x": torch.ones(8)}] * 512).train()


train_with_fsdp2() if FRAMEWORK == "fsdp2" else train_with_trainer()
