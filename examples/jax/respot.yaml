name: jax-digits
vars: {steps: 2000}

tasks:
  train:
    run: python train.py --steps {{ steps }} --root {{ checkpoint_dir }} --export {{ output }}
    metrics: json
