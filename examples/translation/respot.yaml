# From corpora to a small translation model, in the stages of github.com/mozilla/translations.
# The languages and the programs are toys. For a second pair: respot run --set pair=en-bb
name: "toy-{{ pair }}"
vars_from: "configs/{{ pair }}.yaml"
vars:
  pair: en-aa
  chunks: "{{ range(vars['split-chunks']) | list }}"
  seeds: "{{ range(1, vars['teacher-ensemble'] + 1) | list }}"

kubernetes: {provider: gke}
taskcluster: {queue: proj-mt/cpu, control_queue: proj-mt/cpu}

defaults:
  image: registry.example/translation:latest
  image_version: 1                  # A rebuilt image retrains nothing until this changes.
  env: {OMP_NUM_THREADS: 1}

x-training: &training               # It knows nothing of respot, and resumes by itself.
  checkpoint: {format: marian}
  metrics: marian
  taskcluster: {queue: proj-mt/gpu-spot, on_demand_queue: proj-mt/gpu}

x-model: &model [model.npz, vocab.json]

tasks:
  # What does not depend on the pair is shared, so a store has it once.
  toolchain:
    shared: true
    watch: [toolkit]
    run: python -m zipapp toolkit --output {{ output }}/mt

  download-mono:
    shared: true
    matrix: {lang: ["{{ src }}", "{{ trg }}"], dataset: "{{ datasets.mono }}"}
    when: "{{ lang == src or backtranslate }}"
    retry_on: [17]                  # A server was away. Any other failure is final.
    run: python download.py {{ dataset }} {{ lang }} > {{ output }}/text

  clean-mono:
    shared: true
    matrix: {lang: ["{{ src }}", "{{ trg }}"], dataset: "{{ datasets.mono }}"}
    when: "{{ lang == src or backtranslate }}"
    needs: [download-mono]
    run: python clean.py < {{ inputs["download-mono"] }}/text > {{ output }}/text

  download:
    matrix: {dataset: "{{ datasets.train + datasets.test }}"}
    max_parallel: 2
    retry_on: [17]
    run: python download.py {{ dataset }} {{ src }} {{ trg }} > {{ output }}/text

  clean:
    matrix: {dataset: "{{ datasets.train }}"}
    needs: [download]
    run: python clean.py < {{ inputs.download }}/text > {{ output }}/text

  merge:
    needs: [clean]
    run: python merge.py {{ inputs.clean | each }} > {{ output }}/text

  vocab:
    needs: [toolchain, merge]
    run: python {{ inputs.toolchain }}/mt vocab < {{ inputs.merge }}/text > {{ output }}/vocab.json

  backward:
    <<: *training
    needs: [toolchain, merge, vocab]
    run: >-
      python {{ inputs.toolchain }}/mt train --backward --train-sets {{ inputs.merge }}/text
      --vocab {{ inputs.vocab }}/vocab.json --model {{ checkpoint_dir }}/model.npz
      --after-batches {{ updates }}

  split-mono:
    matrix: {lang: ["{{ src }}", "{{ trg }}"]}
    when: "{{ lang == src or backtranslate }}"
    needs: [clean-mono]
    run: python split.py {{ chunks | length }} {{ output }} {{ inputs["clean-mono"] | each }}

  back-translate:
    when: "{{ backtranslate }}"
    matrix: {chunk: "{{ chunks }}"}
    needs: {toolchain: , backward: *model, "split-mono[lang={{ trg }}]": "{{ chunk }}"}
    run: >-
      python {{ inputs.toolchain }}/mt translate --backward {{ inputs.backward }}
      < {{ inputs["split-mono"] }}/{{ chunk }} > {{ output }}/text

  augment:
    needs: [merge, back-translate]
    run: >-
      python merge.py {{ inputs.merge }} {{ inputs["back-translate"] | default([]) | each }}
      > {{ output }}/text

  teacher:
    <<: *training
    matrix: {seed: "{{ seeds }}"}
    needs: [toolchain, augment, vocab]
    run: >-
      python {{ inputs.toolchain }}/mt train --seed {{ seed }} --train-sets {{ inputs.augment }}/text
      --vocab {{ inputs.vocab }}/vocab.json --model {{ checkpoint_dir }}/model.npz
      --after-batches {{ updates }}

  split:
    needs: [merge]
    run: python split.py {{ chunks | length }} {{ output }} {{ inputs.merge }}

  translate:                        # The ensemble translates the corpus's source side, and more text.
    matrix:
      part: [{name: parallel, task: split}, {name: mono, task: "split-mono[lang={{ src }}]"}]
      chunk: "{{ chunks }}"
    needs: {toolchain: , teacher: *model, "{{ part.task }}": "{{ chunk }}"}
    max_parallel: 3
    run: >-
      python {{ inputs.toolchain }}/mt translate {{ inputs.teacher | each }}
      < {{ inputs[part.task] }}/{{ chunk }} > {{ output }}/text

  collect:
    needs: [translate]
    run: python merge.py {{ inputs.translate | each }} > {{ output }}/text

  distil:                           # It keeps the pairs that the backward model agrees with.
    needs: {toolchain: , backward: *model, collect: }
    run: >-
      python {{ inputs.toolchain }}/mt filter {{ inputs.backward }}
      < {{ inputs.collect }}/text > {{ output }}/text

  student:
    <<: *training
    needs: [toolchain, distil, vocab]
    run: >-
      python {{ inputs.toolchain }}/mt train --dim-emb 32 --train-sets {{ inputs.distil }}/text
      --vocab {{ inputs.vocab }}/vocab.json --model {{ checkpoint_dir }}/model.npz
      --after-batches {{ updates }}

  quantise:
    needs: {toolchain: , student: *model}
    run: python {{ inputs.toolchain }}/mt quantise {{ inputs.student }} {{ output }}

  evaluate:                         # `teacher` is the whole ensemble.
    matrix: {model: [backward, teacher, student, quantise], dataset: "{{ datasets.test }}"}
    needs: {toolchain: , download: , "{{ model }}": *model}
    run: >-
      python {{ inputs.toolchain }}/mt evaluate {% if model == "backward" %}--backward{% endif %}
      {{ inputs[model] | each }} < {{ inputs.download }}/text > {{ output }}/text

  evaluate-teacher:
    matrix: {seed: "{{ seeds }}", dataset: "{{ datasets.test }}"}
    needs: {toolchain: , download: , teacher: *model}
    run: >-
      python {{ inputs.toolchain }}/mt evaluate {{ inputs.teacher }}
      < {{ inputs.download }}/text > {{ output }}/text

  export:                           # A failed evaluation does not hold the model back.
    needs: {quantise: *model, evaluate: {optional: true}}
    run: python export.py {{ inputs.quantise }} {{ output }} {{ inputs.evaluate | each }}
