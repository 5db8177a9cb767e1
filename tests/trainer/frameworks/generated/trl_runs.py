"""Each of TRL's trainers that runs on the CPU."""

import datasets
import tokenizers
import transformers
import trl
from huggingface_runs import Points, common, train
from trl import DPOTrainer, GRPOTrainer, SFTTrainer  # noqa: F401

PROMPTS = [f"{a} {b} " for a in "ab" for b in "cdef"]
PAIRS = {"prompt": PROMPTS, "chosen": ["a b"] * 8, "rejected": ["c d"] * 8}
DATA = {
    "SFT": {"text": PROMPTS},
    "DPO": PAIRS,
    "Reward": PAIRS,
    "KTO": {"prompt": PROMPTS, "completion": ["a b", "c d"] * 4, "label": [True, False] * 4},
}


def reward(completions, **_):
    return [float(text.count("a")) for text in completions]


def main(options):
    name, own, given = options["trainer"], dict(options["settings"]), common()
    datasets.disable_progress_bars()
    vocabulary = {word: number for number, word in enumerate(["<pad>", "<eos>", *"abcdef"])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<pad>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    special = {"pad_token": "<pad>", "eos_token": "<eos>"}
    words = transformers.PreTrainedTokenizerFast(tokenizer_object=words, **special)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    ids = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
    config = transformers.LlamaConfig(vocab_size=8, num_hidden_layers=1, **sizes, **ids)
    for folder in ("base", "teacher"):
        transformers.LlamaForCausalLM(config).save_pretrained(folder)
        words.save_pretrained(folder)
    more = {"reward_funcs": reward} if name in ("GRPO", "RLOO") else {}
    more |= {"teacher_model": "teacher"} if name == "Distillation" else {}
    if name not in DATA:
        own |= {"max_completion_length": 4} | (
            {"num_generations": 2} if "reward_funcs" in more else {}
        )
    own |= {"max_steps": 6, "learning_rate": 0.01, "bf16": False, "per_device_train_batch_size": 2}
    train(
        getattr(trl, f"{name}Trainer")(
            model="base",
            args=getattr(trl, f"{name}Config")(**given, **own),
            train_dataset=datasets.Dataset.from_dict(DATA.get(name, {"prompt": PROMPTS})),
            processing_class=words,
            callbacks=[Points()],
            **more,
        )
    )
