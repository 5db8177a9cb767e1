name: toy-translation
vars_from: config.yaml
taskcluster:
  queue: proj-mt/cpu
  control_queue: proj-mt/cpu

defaults:
  env: {OMP_NUM_THREADS: 1}

tasks:
  clean:
    matrix: {dataset: "{{ datasets.train }}"}
    run: python corpus.py {{ dataset }} | python clean.py > {{ output }}/pairs.tsv

  merge:
    needs: [clean]
    run: for part in {{ inputs.clean | each }}; do cat "$part/pairs.tsv"; done > {{ output }}/pairs.tsv

  train:                            # It knows nothing of respot, and resumes by itself.
    needs: [merge]
    run: >-
      python train.py --train-sets {{ inputs.merge }}/pairs.tsv
      --model {{ checkpoint_dir }}/model.npz
      --after-batches {{ updates }} --save-freq {{ save_freq }}
    checkpoint: {format: marian}
    metrics: marian
    taskcluster: {queue: proj-mt/gpu-spot, on_demand_queue: proj-mt/gpu}

  split:
    run: python corpus.py {{ datasets.mono }} | cut -f1 | python split.py {{ chunks }} {{ output }}

  translate:
    matrix: {chunk: "{{ range(chunks) | list }}"}
    needs: {train: [model.npz, vocab.json], split: "{{ chunk }}.txt"}
    run: >-
      python translate.py {{ inputs.train }}
      < {{ inputs.split }}/{{ chunk }}.txt > {{ output }}/out.txt

  collect:
    needs: [translate]
    run: for part in {{ inputs.translate | each }}; do cat "$part/out.txt"; done > {{ output }}/out.txt

  evaluate:
    matrix: {dataset: "{{ datasets.test }}"}
    needs: {train: [model.npz, vocab.json]}
    run: python corpus.py {{ dataset }} | python clean.py | python evaluate.py {{ inputs.train }} {{ output }}
