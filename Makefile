PYTHON ?= python$(shell cat .python-version)
SPEECH ?= ../shared/speech
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --constraint constraints.txt
# The test models are too small to gain from a second thread, so two test files run in parallel.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

# The development packages are installed uncompiled, so the first import of a module must cache its bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-slow test-gpu lint templates parity bench paths quality

install: .venv/installed

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Inference and the server, without torch.
.venv/installed: pyproject.toml | $(BIN)/python
	$(PIP) --editable .
	touch $@

# Resemblyzer is a scorer for `joint evaluate`. Its own requirements need a compiler, so they are replaced.
.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --no-compile --editable ".[dev]"
	$(PIP) --no-compile --no-deps resemblyzer webrtcvad-wheels
	touch $@ .venv/installed

# pymcd's dependencies take minutes to compile, so only the targets that need them install them.
.venv/installed-recipes: .venv/installed-dev
	$(PIP) --no-compile --editable ".[recipes]"
	touch $@

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed-dev
	$(PYTEST)

test-slow: .venv/installed-recipes
	$(PYTEST) -m slow

test-gpu: .venv/installed-dev
	$(BIN)/python -m pytest -m gpu tests/test_gpu.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports

templates: .venv/installed-dev
	$(BIN)/python -m joint.export.templates

# References and peers have conflicting pins or the GPL, so they get environments that inherit .venv's packages.
.venv-%/made: .venv/installed-dev
	$(BIN)/python -m venv $(@D)
	$(BIN)/python -c "import site; print(f'import site; site.addsitedir({site.getsitepackages()[0]!r})')" \
		> $$($(@D)/bin/python -c "import site; print(site.getsitepackages()[0])")/main.pth
	touch $@

.venv-parity/installed: .venv-parity/made
	.venv-parity/bin/python -m pip install wheel h5py typeguard
	.venv-parity/bin/python -m pip install --no-deps --no-build-isolation espnet==202511 parallel_wavegan==0.6.1
	touch $@

.venv-bench/installed: .venv-bench/made
	.venv-bench/bin/python -m pip install --constraint constraints.txt ctranslate2 "piper-tts>=1.9.4"
	.venv-bench/bin/python -m pip install --no-deps faster-whisper
	touch $@

parity: .venv-parity/installed
	.venv-parity/bin/python -m pytest tests/parity/check_*.py

quality: .venv-bench/installed .venv/installed-recipes
	.venv-bench/bin/python benchmarks/voices.py $(SPEECH)

bench: .venv-bench/installed .venv-parity/installed
	.venv-bench/bin/python benchmarks/recognition.py $(SPEECH)
	.venv-bench/bin/python benchmarks/speed.py $(SPEECH)/test_unseen.jsonl $(SPEECH)/test_noisy.jsonl
	.venv-parity/bin/python benchmarks/training_step.py $(SPEECH)/train.jsonl

paths: .venv/installed-dev
	$(BIN)/python benchmarks/paths.py $(SPEECH)/valid.jsonl
	PYTHONPATH=. $(BIN)/python benchmarks/research_paths.py $(SPEECH)/valid.jsonl
