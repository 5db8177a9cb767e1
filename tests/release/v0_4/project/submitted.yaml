name: submitted
store: ../store
taskcluster: {queue: p/spot, control_queue: p/control}

tasks:
  waiting:
    data: {seed: seed.txt}
    run: python own_loop.py --steps 2 --seed {{ inputs.seed }}
