"""TRL's SFTTrainer with a LoRA adapter on a tiny GPT-2. It never asks to resume."""

import json
import os

import datasets
import signals
import torch
from peft import LoraConfig
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    PreTrainedTokenizerFast,
    TrainerCallback,
    set_seed,
)
from trl import SFTConfig, SFTTrainer


class Points(TrainerCallback):
    def on_optimizer_step(self, args, state, control, **_):
        signals.note("steps", state.global_step + 1)
        signals.at(f"step-{state.global_step + 1}")


set_seed(0)
words = Tokenizer(models.WordLevel({str(number): number for number in range(50)}, "0"))
words.pre_tokenizer = pre_tokenizers.Whitespace()
texts = [" ".join(map(str, row)) for row in torch.randint(1, 50, (48, 6)).tolist()]
config = GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)
trainer = SFTTrainer(
    GPT2LMHeadModel(config),
    SFTConfig(
        os.environ["RESPOT_CHECKPOINT_DIR"],
        use_cpu=True,
        bf16=False,
        max_steps=40,
        learning_rate=0.03,
        per_device_train_batch_size=4,
        logging_steps=4,
        save_steps=10,
        disable_tqdm=True,
        report_to="none",
    ),
    train_dataset=datasets.Dataset.from_dict({"text": texts}),
    processing_class=PreTrainedTokenizerFast(tokenizer_object=words, eos_token="0", pad_token="0"),
    peft_config=LoraConfig(r=2, lora_dropout=0.1, target_modules=["c_attn"], fan_in_fan_out=True),
    callbacks=[Points()],
)
trainer.train()
signals.at("export")
with open(f"{os.environ['RESPOT_OUTPUT_DIR']}/result.json", "w") as file:
    json.dump([parameter.tolist() for parameter in trainer.model.parameters()], file)
