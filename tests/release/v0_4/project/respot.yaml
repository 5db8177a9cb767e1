name: pinned
store: ../store
vars: {steps: 8}
tracking: {wandb: {project: pins, tags: [released]}}

tasks:
  finished:
    data: {seed: seed.txt}
    run: python own_loop.py --steps 2 --seed {{ inputs.seed }}

  own_loop:
    needs: [finished]
    run: python own_loop.py --seed {{ inputs.finished }}/result-0

  killed:
    run: python own_loop.py

  continued:
    run: python own_loop.py --steps {{ steps }}

  two_nodes:
    nodes: 2
    run: python own_loop.py

  in_place:
    run: python watched.py {{ checkpoint_dir }}/model.json {{ output }}
    checkpoint: {resume_args: "--resume {path}"}
    metrics: json

  series:
    run: python watched.py {{ checkpoint_dir }}/step_N/model.json {{ output }}
    checkpoint: {resume_args: "--resume {path}/model.json"}
    metrics: json

  rolled_back:
    run: python own_loop.py
    checkpoint: {keep: {last: 1, every: 4, best: {metric: value-0, mode: max}}}

  branch:
    run: python own_loop.py
    checkpoint: {from: rolled_back@4}

  reads_in_place:
    needs: {finished: {in_place: true}}
    run: python own_loop.py --seed {{ inputs.finished }}/result-0

  stated:
    run: python stated_loop.py

  shelved:
    run: python own_loop.py --steps 80
    checkpoint: {keep: {every: 2}}

  reused:
    run: python own_loop.py --steps {{ steps }}

  downloads:
    shared: true
    data: {seed: {at: "http://127.0.0.1:1/seed.txt", sha256: 10159baf262b43a92d95db59dae1f72c645127301661e0a3ce4e38b295a97c58}}
    run: python own_loop.py --seed {{ inputs.seed }}

  sweep:
    matrix: {rate: [1, 2]}
    retries: 0
    run: python own_loop.py && test "$FAILING" != {{ rate }}

  pick:
    needs: {sweep: {optional: true}}
    run: ls {{ inputs.sweep }} > {{ output }}/rates && python own_loop.py
