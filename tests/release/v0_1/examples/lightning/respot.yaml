name: lightning-digits
vars: {epochs: 20}

tasks:
  train:
    run: python train.py --epochs {{ epochs }} --root {{ checkpoint_dir }} --export {{ output }}
    checkpoint:
      format: lightning
      resume_args: --ckpt_path {path}
