"""Teach a small language model the times table. It knows nothing of respot."""

import argparse

from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    Trainer,
    TrainingArguments,
)

parser = argparse.ArgumentParser(description=__doc__)
for name in ("--model", "--output_dir", "--export_dir"):
    parser.add_argument(name, required=True)
parser.add_argument("--max_steps", type=int, required=True)
parser.add_argument("--learning_rate", type=float, default=5e-5)
parser.add_argument("--resume_from_checkpoint")
args = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(args.model)
tokenizer.pad_token = tokenizer.eos_token
sentences = [f"{a} times {b} is {a * b}." for a in range(2, 13) for b in range(2, 13)]
trainer = Trainer(
    AutoModelForCausalLM.from_pretrained(args.model),
    TrainingArguments(
        args.output_dir,
        max_steps=args.max_steps,
        learning_rate=args.learning_rate,
        per_device_train_batch_size=8,
        logging_steps=4,
        save_total_limit=2,
    ),
    data_collator=DataCollatorForLanguageModeling(tokenizer, mlm=False),
    train_dataset=[tokenizer(sentence) for sentence in sentences],
)
trainer.train(resume_from_checkpoint=args.resume_from_checkpoint)
trainer.save_model(args.export_dir)
