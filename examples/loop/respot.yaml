name: loop
vars:
  epochs: 20

tasks:
  train:
    run: python train.py --epochs {{ epochs }}
