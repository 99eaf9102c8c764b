"""One rank of a healthy job that trains, evaluates and saves checkpoints, under torchrun: healthy_job.py FRAMEWORK"""

import os
import pickle
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import Any

RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
STEPS, EVALUATE_EVERY, EVALUATION_BATCHES = 240, 80, 40
LOADING_SECONDS = 0.15


class Tokens:
    def __init__(self, batches: int) -> None:
        self.batches = batches

    def __len__(self) -> int:
        return self.batches * RANKS

    def __getitem__(self, index: int) -> dict[str, Any]:
        time.sleep(LOADING_SECONDS)
        tokens = import_module("torch").randint(1000, (128,))
        return {"input_ids": tokens, "labels": tokens}


def language_model() -> object:
    transformers = import_module("transformers")
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=1000, n_embd=128, n_layer=2, n_head=2))


def trainer(folder: str) -> None:
    transformers = import_module("transformers")
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=STEPS,
        per_device_train_batch_size=1,
        per_device_eval_batch_size=1,
        eval_strategy="steps",
        eval_steps=EVALUATE_EVERY,
        save_steps=EVALUATE_EVERY,
        disable_tqdm=True,
    )
    data = {"train_dataset": Tokens(STEPS), "eval_dataset": Tokens(EVALUATION_BATCHES)}
    transformers.Trainer(language_model(), arguments, **data).train()


def lightning(folder: str) -> None:
    torch, framework = import_module("torch"), import_module("pytorch_lightning")
    methods = {
        "training_step": lambda self, batch: self.model(**batch).loss,
        "validation_step": lambda self, batch: self.log("loss", self.model(**batch).loss),
        "configure_optimizers": lambda self: torch.optim.AdamW(self.parameters()),
    }
    module = type("Module", (framework.LightningModule,), methods)()
    module.model = language_model()
    loaders = [torch.utils.data.DataLoader(Tokens(batches)) for batches in (EVALUATE_EVERY, EVALUATION_BATCHES)]
    options = {"default_root_dir": folder, "enable_progress_bar": False, "logger": False}
    framework.Trainer(strategy="ddp", devices=1, num_nodes=RANKS, max_steps=STEPS, **options).fit(module, *loaders)


def jax(folder: str) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    framework = import_module("jax")
    framework.distributed.initialize(f"127.0.0.1:{int(os.environ['MASTER_PORT']) + 1}", RANKS, RANK, [0])

    def loss(weights: Any, batch: Any) -> Any:  # noqa: ANN401
        return ((batch @ weights) ** 2).mean()

    train = framework.pmap(lambda w, x: w - 0.01 * framework.lax.pmean(framework.grad(loss)(w, x), "ranks"), "ranks")
    evaluate = framework.pmap(loss)
    weights, batch = framework.numpy.ones((1, 512, 1024)), framework.numpy.ones((1, 8, 512))
    for step in range(1, STEPS + 1):
        time.sleep(LOADING_SECONDS)
        weights = train(weights, batch).block_until_ready()
        if step % EVALUATE_EVERY == 0:
            for _ in range(EVALUATION_BATCHES):
                time.sleep(LOADING_SECONDS)
                evaluate(weights, batch).block_until_ready()
            (Path(folder) / "weights").write_bytes(pickle.dumps(weights.addressable_data(0)))


if __name__ == "__main__":
    os.environ.update(NCCL_HOSTID=f"node{RANK}", LOCAL_RANK="0", LOCAL_WORLD_SIZE="1", GROUP_RANK=str(RANK))
    with tempfile.TemporaryDirectory() as scratch:
        {"trainer": trainer, "lightning": lightning, "jax": jax}[sys.argv[1]](scratch)
