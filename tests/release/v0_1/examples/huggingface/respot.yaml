name: distilgpt2
vars:
  model: distilbert/distilgpt2
  steps: 40

tasks:
  finetune:
    run: >-
      python finetune.py --model {{ model }} --max_steps {{ steps }}
      --output_dir {{ checkpoint_dir }} --export_dir {{ output }}
    checkpoint:
      format: huggingface
      resume_args: --resume_from_checkpoint {path}
      keep: 1
