# Each target makes the virtual environment that it needs, under .venvs/.
PYTHON ?= python3
DEV := .venvs/dev/bin
FRAMEWORKS := .venvs/frameworks/bin
PROTOS := $(wildcard protos/checkpoint_hub/formats/_messages/*.proto)

.PHONY: demo test lint test-frameworks test-oldest test-newest test-install bench fuzz protos

demo: .venvs/demo/ready
	.venvs/demo/bin/python examples/demo.py

test: .venvs/dev/ready
	$(DEV)/pytest -q

lint: .venvs/dev/ready
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	$(DEV)/lint-imports

test-frameworks: .venvs/frameworks/ready .venvs/megengine/ready .venvs/adept/ready .venvs/azurite/ready
	$(FRAMEWORKS)/pytest -q tests/frameworks

test-oldest test-newest: test-%: .venvs/%/ready
	.venvs/$*/bin/pytest -q

# Installs the last commit from a git URL, and a wheel, and runs the demo on each from outside the checkout.
test-install:
	rm -rf .venvs/install && $(PYTHON) -m venv .venvs/install
	.venvs/install/bin/pip wheel -q --no-deps -w .venvs/install .
	cd .venvs/install && for source in *.whl 'git+file://$(CURDIR)'; do \
		bin/pip install -q "$$source" && bin/python ../../examples/demo.py >/dev/null && \
		bin/checkpoint-hub verify ../../examples/checkpoints/model.ckpt && bin/pip uninstall -qy checkpoint-hub || exit 1; \
	done

# make bench ARGS="core --rounds 5"
bench: .venvs/frameworks/ready .venvs/megengine/ready .venvs/adept/ready .venvs/ztensor/ready
	$(FRAMEWORKS)/pip install -q -r requirements/peers.txt
	$(FRAMEWORKS)/python -m benchmarks $(ARGS)

FUZZ_SECONDS ?= 60
fuzz: .venvs/dev/ready
	$(DEV)/pip install -q atheris
	$(DEV)/python -m fuzz.run $(FUZZ_SECONDS)

protos: .venvs/protos/ready
	.venvs/protos/bin/python -m grpc_tools.protoc -I protos --python_out=. --pyi_out=. $(PROTOS)

# $(1) is the interpreter and $(2) what to install.
define venv
	$(1) -m venv $(@D)
	$(@D)/bin/python -m pip install -q $(2)
	touch $@
endef
# An interpreter of version $(1): pyenv's, or the one on the PATH.
python = $(firstword $(wildcard $(shell pyenv root 2>/dev/null)/versions/$(1)*/bin/python) python$(1))

.venvs/demo/ready: pyproject.toml
	$(call venv,$(PYTHON),-e .)

.venvs/dev/ready: pyproject.toml
	$(call venv,$(PYTHON),-e '.[test]' -r requirements/lint.txt)

# TensorFlow has no build for Python 3.15.
.venvs/frameworks/ready: pyproject.toml requirements/frameworks.txt
	$(call venv,$(call python,3.14),-e '.[test]' -r requirements/frameworks.txt)

# Each run-time dependency at the lowest version that pyproject.toml allows.
.venvs/oldest/ready: pyproject.toml
	mkdir -p $(@D) && grep -oE '[a-z0-9-]+>=[0-9.]+' pyproject.toml | grep -vE '^(hatchling|pytest)' | sed 's/>=/==/' >$(@D)/pins.txt
	$(call venv,$(call python,3.14),-e '.[test]' -c $(@D)/pins.txt)

.venvs/newest/ready: pyproject.toml
	$(call venv,$(call python,3.15),-e '.[test]')

.venvs/azurite/ready:
	npm install --silent --no-audit --no-fund --prefix $(@D) azurite@3.38.0
	touch $@

# These three have no build for a later Python.
.venvs/ztensor/ready:
	$(call venv,$(call python,3.13),ztensor numpy)

.venvs/megengine/ready:
	$(call venv,$(call python,3.9),megengine==1.13.0 'numpy<1.24')

.venvs/adept/ready:
	$(call venv,$(call python,3.12),adept-platform numpy)

# Pinned, since CI compares its output with what is committed. That output sets the lowest protobuf.
.venvs/protos/ready:
	$(call venv,$(PYTHON),grpcio-tools==1.86.1)
