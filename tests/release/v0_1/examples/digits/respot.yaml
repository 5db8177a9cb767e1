name: digits

vars:
  steps: 12000
  hidden: 128

defaults:
  env: {OMP_NUM_THREADS: 1}         # The tasks run side by side.

tasks:
  prepare:
    run: python prepare.py --out {{ output }}

  train:
    needs: {prepare: train.npz}
    matrix: {lr: [1e-3, 3e-5]}
    run: >-
      python train.py --data {{ inputs.prepare }}/train.npz
      --lr {{ lr }} --hidden {{ hidden }} --steps {{ steps }}
    checkpoint: {every: 0.5s}       # Real training would save every few minutes.

  evaluate:
    needs: {prepare: test.npz, train: weights.npz}
    run: >-
      python evaluate.py --data {{ inputs.prepare }}/test.npz
      --out {{ output }} {{ inputs.train | each }}
