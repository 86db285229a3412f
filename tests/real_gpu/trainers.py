"""Jobs like those of training.py, under Transformers and Lightning: `trainers.py CASE`."""

import os
import tempfile

import torch
from training import WIDTH, WORDS, case, main, make_words, share_gpus, strikes, wait_for_data


class Samples(torch.utils.data.Dataset):
    def __init__(self, fault):
        self.fault = fault
        self.taken = 0

    def __len__(self):
        return 64

    def __getitem__(self, index):
        words = make_words(rows=1)[0]
        self.taken += 1
        if self.fault and strikes(self.taken // 2):
            words = self.fault(words)
        return {"input_ids": words, "labels": words}


def train_with_transformers(fault=None):
    import transformers

    share_gpus()
    os.environ["LOCAL_RANK"] = str(torch.cuda.current_device())
    shape = transformers.GPT2Config(vocab_size=WORDS, n_embd=WIDTH, n_layer=2, n_head=4)
    with tempfile.TemporaryDirectory() as folder:
        options = transformers.TrainingArguments(
            folder, max_steps=12, per_device_train_batch_size=2, bf16=True, logging_steps=4, save_strategy="no"
        )
        transformers.Trainer(transformers.GPT2LMHeadModel(shape), options, train_dataset=Samples(fault)).train()


@case
def transformers_healthy():
    train_with_transformers()


@case
def transformers_bad_word():
    train_with_transformers(lambda words: words + WORDS)


@case
def transformers_stuck():
    train_with_transformers(lambda _: wait_for_data())


def train_with_lightning(fault=None):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding(WORDS, WIDTH)

        def training_step(self, batch):
            loss = self.table(batch["input_ids"]).square().mean()
            self.log("loss", loss, sync_dist=True, prog_bar=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    # Each rank poses as a node with one GPU.
    share_gpus()
    os.environ |= {"LOCAL_RANK": "0", "NODE_RANK": os.environ["RANK"], "GROUP_RANK": os.environ["RANK"]}
    nodes = int(os.environ["WORLD_SIZE"])
    trainer = lightning.Trainer(
        devices=1, num_nodes=nodes, strategy="ddp", max_steps=12, logger=False, enable_checkpointing=False
    )
    trainer.fit(Model(), torch.utils.data.DataLoader(Samples(fault), batch_size=2))


@case
def lightning_healthy():
    train_with_lightning()


@case
def lightning_stuck():
    train_with_lightning(lambda _: wait_for_data())


if __name__ == "__main__":
    main()
