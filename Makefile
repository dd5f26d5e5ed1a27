# Each target makes the virtual environment that it needs, under .venvs/.
PYTHON ?= python3
DEV := .venvs/dev/bin
FRAMEWORKS := .venvs/frameworks/bin
PROTOS := $(wildcard protos/checkpoint_hub/formats/_messages/*.proto)

.PHONY: demo test lint test-frameworks bench protos

demo: .venvs/demo/ready
	.venvs/demo/bin/python examples/demo.py

test: .venvs/dev/ready
	$(DEV)/pytest -q

lint: .venvs/dev/ready
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy
	$(DEV)/lint-imports

test-frameworks: .venvs/frameworks/ready .venvs/megengine/ready .venvs/adept/ready
	$(FRAMEWORKS)/pytest -q tests/frameworks

# make bench ARGS="core --rounds 5"
bench: .venvs/frameworks/ready .venvs/megengine/ready .venvs/adept/ready
	$(FRAMEWORKS)/python -m benchmarks $(ARGS)

protos: .venvs/protos/ready
	.venvs/protos/bin/python -m grpc_tools.protoc -I protos --python_out=. --pyi_out=. $(PROTOS)

# $(1) is the interpreter and $(2) what to install.
define venv
	$(1) -m venv $(@D)
	$(@D)/bin/python -m pip install -q $(2)
	touch $@
endef
# An interpreter of version $(1): pyenv's, or the one on the PATH.
python = $(firstword $(wildcard $(shell pyenv root 2>/dev/null)/versions/$(1).*/bin/python) python$(1))

.venvs/demo/ready: pyproject.toml
	$(call venv,$(PYTHON),-e .)

.venvs/dev/ready: pyproject.toml
	$(call venv,$(PYTHON),-e '.[test]' -r requirements/lint.txt)

.venvs/frameworks/ready: pyproject.toml requirements/frameworks.txt
	$(call venv,$(PYTHON),-e '.[test]' -r requirements/frameworks.txt)

.venvs/megengine/ready:
	$(call venv,$(call python,3.9),megengine==1.13.0 'numpy<1.24')

.venvs/adept/ready:
	$(call venv,$(call python,3.12),adept-platform numpy)

# An old protoc, because its output runs on every protobuf from 4.25 on.
.venvs/protos/ready:
	$(call venv,$(PYTHON),grpcio-tools==1.62.3 'setuptools<80')
