name: two-nodes
vars: {steps: 1500, processes: 1}

tasks:
  train:
    nodes: 2                        # torchrun finds the other node through the environment.
    run: torchrun --nproc-per-node {{ processes }} train.py --steps {{ steps }}
    env: {OMP_NUM_THREADS: 1}
    checkpoint: {every: 1s}         # Real training would save every few minutes.
