"""Ordinary Accelerate and Lightning training scripts, which know nothing of muster.

Usage: train_with_framework.py accelerate|lightning
"""

import sys

import torch

data = torch.utils.data.DataLoader(torch.randn(32, 4), batch_size=4)

if sys.argv[1] == "accelerate":
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    model = torch.nn.Linear(4, 1)
    model, optimizer, data = accelerator.prepare(
        model, torch.optim.SGD(model.parameters(), 0.1), data
    )
    for batch in data:
        optimizer.zero_grad()
        accelerator.backward(model(batch).square().mean())
        optimizer.step()
    rank, size = accelerator.process_index, accelerator.num_processes
else:
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch):
            return self.layer(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    model = Model()
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, barebones=True
    )
    trainer.fit(model, data)
    rank, size = trainer.global_rank, trainer.world_size

digest = abs(hash(tuple(next(model.parameters()).flatten().tolist())))
sys.stdout.write(f"rank {rank} of {size} trained to {digest}\n")
