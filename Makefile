# Every target sets up what it needs in .venv. Choose the interpreter with `make PYTHON=python3.12`.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
TORCH ?= torch==2.13.0
BENCHMARKS ?= bundle checkpoints cpu distant earlier graphs intervals listing overhead notices scaling stated round_trip sender watching
TOOLS := .tools
SERVERS := $(TOOLS)/seaweedfs/bin/weed $(TOOLS)/s3-servers/bin/minio $(TOOLS)/azurite/node_modules/.bin/azurite-blob
CONTROL_PLANE := $(TOOLS)/kubernetes/bin/kube-apiserver
OLDER := $(TOOLS)/transformers-4.57 $(TOOLS)/lightning-2.2
TRANSLATORS := $(TOOLS)/marian $(TOOLS)/sockeye $(TOOLS)/eole

# pytest would otherwise compile every test and library again in each worker.
unexport PYTHONDONTWRITEBYTECODE

OLDEST := 3.10
NEWEST := 3.15
# Tests wait for real timers, so there are more workers than a small machine has cores.
PYTEST := pytest --durations 15
FAST := -m 'not e2e and not kubelet'
# What a version of Python or of a dependency can change. All of it: make test-oldest VERSIONED=tests
VERSIONED ?= $(addprefix tests/,files formats journal pipeline settings shell trainer release \
	tracking/wandb/test_run.py store/test_store.py store/test_json_records.py store/test_credentials.py \
	attempt/test_hidden_ends.py cli/test_completion.py orchestrators/test_render.py report test_modules.py)

.PHONY: bundle demo servers test test-oldest test-newest docs e2e thorough gpu kubelet kills bench lint format newest-frameworks

demo: $(VENV)/.example
	@$(BIN)/python -u examples/demo.py

test: $(VENV)/.test
	$(BIN)/$(PYTEST) -n 4 --dist worksteal $(FAST)

# On the oldest Python with the lowest version of each dependency, and on the newest of both.
test-oldest test-newest: test-%: $(TOOLS)/%/.installed
	$(TOOLS)/$*/bin/pytest -n 3 --dist worksteal $(FAST) $(VERSIONED)

# The manual as a site, in site/. A dead link is an error.
docs: $(VENV)/.dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# respot with a Python of its own, as the folder dist/respot and as an archive of it.
bundle: dist/respot/bin/respot

dist/respot/bin/respot: k8s/bundle.sh pyproject.toml $(shell find taskgraph templates -type f -not -name '*.pyc')
	k8s/bundle.sh dist

servers: $(SERVERS) $(CONTROL_PLANE)

# Real servers on loopback, and what is too slow for `make test`.
e2e: $(VENV)/.frameworks servers bundle $(TOOLS)/s3fs $(TOOLS)/skypilot
	$(BIN)/$(PYTEST) -n 4 --dist loadgroup --one-s3 -m 'e2e and not kubelet and not thorough'

# What CI has no time for: further frameworks, versions and ranks, and very large graphs.
thorough: $(VENV)/.frameworks servers $(TOOLS)/distilgpt2 $(TOOLS)/s3fs $(OLDER) $(TRANSLATORS) $(TOOLS)/deepspeed
	$(BIN)/$(PYTEST) -n 3 --dist loadgroup --one-s3 -m thorough

# For a machine with a GPU. It installs nothing, so `python` must have respot and the frameworks.
gpu:
	@if python -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' 2>/dev/null; then \
		python -m pytest -n 4 --gpu -m gpu tests/trainer && python -u -m benchmarks.stated cuda; \
	else echo 'Skipped: the torch of `python` finds no GPU.'; fi

# A real kubelet, inside an emulated guest. It takes root, Debian 12 and qemu.
kubelet: $(VENV)/.dev $(SERVERS) $(TOOLS)/guest/disk
	unshare --net sh -c 'ip link set lo up && exec $(BIN)/pytest -rP -m kubelet'

# 200 seeded kills on each store, kills of `gc`, 1,000 random trainers, 1,000 schedules of store faults
# and 500 random histories. `test` and `e2e` make a few of each.
kills: $(VENV)/.frameworks $(SERVERS)
	$(BIN)/pytest -n 2 -rP --timeout 0 --kills 50 tests/store/test_kills.py tests/history/test_gc.py
	$(BIN)/pytest -rP -m e2e --seeds 0-999 --trainers-at-once 12 tests/attempt/checkpoints/random_trainers
	$(BIN)/pytest -rP --timeout 0 --schedules 0-999 --schedules-at-once 12 tests/store/faults
	$(BIN)/pytest -n 4 --histories 0-499 tests/history/model

# One of them: make bench BENCHMARKS=graphs
bench: $(VENV)/.frameworks $(SERVERS) bundle $(TOOLS)/peers $(TOOLS)/crt
	@for name in $(BENCHMARKS); do $(BIN)/python -u -m benchmarks.$$name || exit; done

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: $(VENV)/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "respot needs Python 3.10 or newer: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.example: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[example]'
	@touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable '.[example,test]'
	@touch $@ $(VENV)/.example

$(VENV)/.dev: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable '.[example,dev]'
	@touch $@ $(VENV)/.example $(VENV)/.test

# A build for the CPU alone is much smaller: make TORCH='torch --index-url …'
$(VENV)/.frameworks: $(VENV)/.dev
	$(BIN)/pip install --quiet --no-compile $(TORCH)
	$(INSTALL) --editable '.[frameworks]'
	@touch $@

# Past every pin and cap of ours, to learn early of a release that a hook does not fit.
newest-frameworks: $(VENV)/.frameworks
	$(BIN)/pip install --quiet --no-compile --upgrade \
		accelerate datasets jax keras lightning orbax-checkpoint peft torch transformers trl wandb

$(BIN)/uv: | $(BIN)/pip
	$(BIN)/pip install --quiet uv

$(TOOLS)/oldest/.installed: pyproject.toml | $(BIN)/uv
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --channel conda-forge python=$(OLDEST) pip
	$(BIN)/uv pip compile --quiet --python $(@D)/bin/python --resolution lowest-direct --no-deps $< >$(@D)/lowest.txt
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --constraint $(@D)/lowest.txt --editable '.[example,test]'
	@touch $@

$(TOOLS)/newest/.installed: pyproject.toml | $(BIN)/uv
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --channel conda-forge python=$(NEWEST) pip
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --upgrade --editable '.[example,test]'
	@touch $@

# Where the model hub cannot be reached, its one test skips.
$(TOOLS)/distilgpt2: | $(VENV)/.frameworks
	-HF_HUB_DISABLE_TELEMETRY=1 $(BIN)/hf download --quiet --local-dir $@ distilbert/distilgpt2 \
		config.json model.safetensors tokenizer.json tokenizer_config.json vocab.json merges.txt

# The oldest releases that the hook claims. Tests put them before the newest, and torch is shared.
$(TOOLS)/transformers-4.57: | $(VENV)/.frameworks
	$(BIN)/pip install --quiet --no-compile --no-deps --target $@ \
		'transformers==4.57.*' 'tokenizers==0.22.1' 'huggingface_hub==0.36.*' 'datasets==4.*' 'peft==0.18.*'

$(TOOLS)/lightning-2.2: | $(VENV)/.frameworks
	$(BIN)/pip install --quiet --no-compile --no-deps --target $@ 'lightning==2.2.*' 'setuptools<81'

# It compiles its operations when it first needs them.
$(TOOLS)/deepspeed: | $(VENV)/.frameworks
	$(BIN)/pip install --quiet --no-compile --no-deps --target $@ deepspeed einops hjson msgpack ninja py-cpuinfo

$(TOOLS)/marian: | $(BIN)/uv
	$(INSTALL) --target $@ 'pymarian==1.12.*' 'opustrainer==0.5'

# These two share our torch, and get only what they import to train.
SACREBLEU := sacrebleu colorama lxml portalocker tabulate
$(TOOLS)/sockeye: | $(VENV)/.frameworks
	$(INSTALL) --no-deps --target $@ 'sockeye==3.1.*' $(SACREBLEU)

$(TOOLS)/eole: | $(VENV)/.frameworks
	$(INSTALL) --no-deps --target $@ 'eole==0.6.*' $(SACREBLEU) \
		configargparse pyahocorasick pyonmttok rapidfuzz sentencepiece subword-nmt torch-optimi

# For trainers that save to a bucket. It pins botocore, so it is kept apart.
$(TOOLS)/s3fs: | $(BIN)/uv
	$(INSTALL) --target $@ s3fs

# Only its parsers are used. It has very many dependencies, so it is kept apart.
$(TOOLS)/skypilot: | $(BIN)/uv
	$(PYTHON) -m venv --without-pip $@
	$(BIN)/uv pip install --quiet --python $@/bin/python 'skypilot==0.14.*'

$(TOOLS)/seaweedfs/bin/weed:
	@command -v micromamba >/dev/null || { echo "The S3 server comes from conda-forge: install micromamba."; exit 1; }
	micromamba create --quiet --yes --prefix $(abspath $(TOOLS))/seaweedfs --channel conda-forge 'seaweedfs>=4.18'

$(TOOLS)/s3-servers/bin/minio:
	micromamba create --quiet --yes --prefix $(abspath $(TOOLS))/s3-servers --channel conda-forge minio-server garage

# Beside botocore it would change how that signs, so it is kept apart.
$(TOOLS)/crt: | $(BIN)/uv
	$(INSTALL) --target $@ awscrt

$(TOOLS)/peers:
	micromamba create --quiet --yes --prefix $(abspath $@) --channel conda-forge rclone s5cmd

$(TOOLS)/azurite/node_modules/.bin/azurite-blob:
	npm install --silent --no-audit --no-fund --prefix $(TOOLS)/azurite azurite@3

# A kubelet changes kernel settings for the whole machine, so it is put where nothing runs it.
$(CONTROL_PLANE):
	micromamba create --quiet --yes --prefix $(abspath $(TOOLS))/kubernetes --channel conda-forge \
		etcd 'kubernetes-server=1.34' 'kubernetes-client=1.34'
	install -m 644 $(TOOLS)/kubernetes/bin/kubelet $(TOOLS)/kubernetes/kubelet-for-the-guest
	rm -f $(addprefix $(TOOLS)/kubernetes/bin/,kubelet kube-proxy kubeadm)

$(TOOLS)/guest/disk: tests/lab/vm-node.sh | $(CONTROL_PLANE)
	KUBELET=$(abspath $(TOOLS))/kubernetes/kubelet-for-the-guest $< build $(TOOLS)/guest
