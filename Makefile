PYTHON ?= python3
BIN := .venv/bin
# Unless told not to, xdist starts last the files with few tests, and those are the slowest.
PYTEST := $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

.PHONY: setup image demo quick test test-cloud test-harbor test-kubernetes lint eval bench projects agreement

setup: .venv/installed
	@if docker info >/dev/null 2>&1; then $(MAKE) --no-print-directory image; \
	else scripts/need bubblewrap command -v bwrap && $(BIN)/codeact sandbox build; fi

.venv/installed: pyproject.toml
	@scripts/need python3-venv $(PYTHON) -c 'import ensurepip'
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("codeact needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[dev]'
	$(BIN)/python -m compileall -q codeact_cli
	@touch $@

image: .venv/installed
	@scripts/base-image
	@$(BIN)/codeact sandbox build

# The task travels in the environment, unexpanded, so that quotes and dollars in it stay text.
unexport TASK
demo: export DEMO_TASK := $(value TASK)
demo: setup
	@$(BIN)/python scripts/demo.py

quick: setup
	@scripts/need git command -v git
	@scripts/need curl command -v curl
	$(PYTEST) -m 'not slow and not whole'

test: setup
	@scripts/need git command -v git
	@scripts/need git-lfs command -v git-lfs
	@scripts/need openssh-client command -v ssh
	@scripts/need gh command -v gh
	@scripts/need curl command -v curl
	@[ "$$(uname)" != Linux ] || scripts/need bubblewrap command -v bwrap || true
	@[ "$$(uname)" != Linux ] || scripts/need fuse3 command -v fusermount3 || true
	$(PYTEST)

# Against stand-ins on loopback. CLOUD=e2b-real means the service itself, and costs money.
CLOUD ?= e2b,modal,blaxel
test-cloud: .venv/installed
	@scripts/need bubblewrap command -v bwrap || true
	CONTRACT_BACKENDS=$(CLOUD) $(BIN)/pytest tests/sandbox/test_contract.py

# Through the real Harbor, which uv fetches. It needs `docker compose` and the package indexes.
test-harbor: .venv/installed
	@scripts/base-image
	$(BIN)/pytest tests/harbor/through_harbor.py

# Against the cluster that KUBECONFIG names, which must have the image or be able to pull it.
test-kubernetes: .venv/installed
	CONTRACT_BACKENDS=kubernetes $(BIN)/pytest tests/sandbox/test_contract.py tests/sandbox/on_kubernetes.py

# QUIXBUGS and GSM8K, or else TASKS, and OUT and FLAGS reach the scripts through the environment.
eval: setup
	@$(BIN)/python $(if $(TASKS),scripts/evaluate.py,-m evals)

bench: setup
	$(BIN)/python -m bench $(PARTS)

# A first launch in each of thirty published projects. It needs the package indexes, Docker and cargo.
# STAND_INS=1 serves Go, Maven, npm and Ruby from loopback even where their registries answer.
projects: setup
	$(BIN)/python -m bench.projects $(if $(STAND_INS),--stand-ins) $(ONLY)

# `codeact verify` against the projects' own runners, on bug fixes from their histories.
# ORIGIN is where the clones come from, if not GitHub, as in ORIGIN='/mirrors/{owner}/{name}'.
agreement: setup
	$(BIN)/python -m bench.agreement $(if $(ORIGIN),--origin '$(ORIGIN)') $(ONLY)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
