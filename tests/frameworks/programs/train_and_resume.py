"""Ordinary training scripts for four frameworks, which need nothing of muster. Each saves a
checkpoint after every step, and resumes from the last one as docs/frameworks.md describes.

Usage: train_and_resume.py trainer|accelerate|lightning|deepspeed FOLDER [fail|wait]

With `fail`, rank 1 raises an exception in step 4. With `wait` it stops there, to be preempted.
Either happens once for each FOLDER.
"""

import gc
import hashlib
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist

FRAMEWORK, FOLDER, FAULT = sys.argv[1], Path(sys.argv[2]), [*sys.argv, None][3]
STEPS = 6
BATCH = 2
RANK, WORLD_SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])

torch.manual_seed(0)
TOKENS = torch.randint(32, (STEPS * BATCH * WORLD_SIZE, 8))
# The batches that this process has trained on.
seen = []


def note_batch(tokens):
    seen.append(tokens.tolist())
    if FAULT and RANK == 1 and len(seen) == 4 and not (marker := FOLDER / "faulted").exists():
        marker.touch()
        if FAULT == "fail":
            raise ValueError("a bad batch")
        print("waiting to be preempted")
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pause()


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(32, 4)

    def forward(self, tokens):
        note_batch(tokens)
        return self.embedding(tokens).square().mean()


def make_optimizer(model):
    # Momentum makes the result depend on the optimizer's state being restored too.
    return torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)


def batch_of(step):
    return TOKENS.view(STEPS, WORLD_SIZE, BATCH, -1)[step, RANK]


def with_trainer():
    from transformers import GPT2Config, GPT2LMHeadModel, HfArgumentParser, Trainer
    from transformers import TrainingArguments as Arguments
    from transformers.trainer_utils import get_last_checkpoint

    words = f"--use_cpu --ddp_backend gloo --max_steps {STEPS} --save_steps 1 --report_to none"
    words += f" --per_device_train_batch_size {BATCH} --logging_steps 1"
    words += " --learning_rate 0.01 --output_dir"
    (arguments,) = HfArgumentParser(Arguments).parse_args_into_dataclasses(
        [*words.split(), str(FOLDER)]
    )
    sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 1}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    model.transformer.wte.register_forward_pre_hook(lambda _, inputs: note_batch(inputs[0]))
    data = [{"input_ids": row, "labels": row} for row in TOKENS]
    trainer = Trainer(model, arguments, train_dataset=data)
    # The collector does not list what a fork server has imported.
    if not any(each is Trainer for each in gc.get_objects()):
        print("training with preloaded transformers")
    trainer.train(resume_from_checkpoint=get_last_checkpoint(arguments.output_dir))
    return model


def with_accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    model = Model()
    data = torch.utils.data.DataLoader(TOKENS, batch_size=BATCH)
    model, optimizer, data = accelerator.prepare(model, make_optimizer(model), data)
    done = max((int(each.parent.name) for each in FOLDER.glob("*/complete")), default=0)
    if done:
        accelerator.load_state(FOLDER / str(done), map_location="cpu")
    for step, tokens in enumerate(accelerator.skip_first_batches(data, done), done + 1):
        optimizer.zero_grad()
        accelerator.backward(model(tokens))
        optimizer.step()
        accelerator.save_state(FOLDER / str(step))
        accelerator.wait_for_everyone()
        (FOLDER / str(step) / "complete").touch()
    return model


def with_lightning():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, tokens):
            return self.model(tokens)

        def configure_optimizers(self):
            return make_optimizer(self)

    model = Module()
    trainer = lightning.Trainer(
        accelerator="cpu",
        strategy="ddp",
        devices=int(os.environ["LOCAL_WORLD_SIZE"]),
        num_nodes=int(os.environ["GROUP_WORLD_SIZE"]),
        # Lightning resumes exactly only between epochs, so each has one step.
        max_epochs=STEPS,
        limit_train_batches=1,
        callbacks=lightning.pytorch.callbacks.ModelCheckpoint(FOLDER, save_last=True),
        logger=False,
        enable_progress_bar=False,
    )
    data = torch.utils.data.DataLoader(TOKENS, batch_size=BATCH, shuffle=True)
    trainer.fit(model, data, ckpt_path="last")
    return model


def with_deepspeed():
    import deepspeed

    deepspeed.init_distributed("gloo")
    model = Model()
    config = {"train_micro_batch_size_per_gpu": BATCH, "zero_optimization": {"stage": 1}}
    config["zero_allow_untested_optimizer"] = True
    engine = deepspeed.initialize(model=model, optimizer=make_optimizer(model), config=config)[0]
    engine.load_checkpoint(FOLDER)
    for step in range(engine.global_steps, STEPS):
        engine.backward(engine(batch_of(step)))
        engine.step()
        engine.save_checkpoint(FOLDER)
    return model


def digest(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


FOLDER.mkdir(exist_ok=True)
weights = [each.tolist() for each in globals()[f"with_{FRAMEWORK}"]().parameters()]
sys.stdout.write(
    f"rank {dist.get_rank()} of {dist.get_world_size()} trained to {digest(weights)}"
    f" in {len(seen)} steps on {digest(seen)}\n"
)
dist.barrier()
dist.destroy_process_group()
