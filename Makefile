PYTHON ?= python3
BIN := .venv/bin
TEST_CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/stopwhen-tests
LLAMA := $(shell grep -o 'llama-cpp-python==[0-9.]*' pyproject.toml)

.PHONY: serve test lint bench test-llama-server test-transformers test-vllm test-triton
.PHONY: test-ollama test-litellm test-playground test-clients test-install test-trained test-all

serve: .venv/installed
	$(BIN)/stopwhen serve $(ARGS)

test: .venv/with-test
	$(BIN)/pytest $(ARGS)

lint: .venv/with-test .venv/with-lint .venv/with-triton
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/with-test .venv/with-bench
	$(BIN)/python -m benchmarks $(ARGS)

# The suites run one at a time, since each wants the cores, and a failure does not stop the rest.
test-all:
	$(MAKE) --jobs=1 --keep-going test test-llama-server test-transformers test-vllm test-triton \
		test-ollama test-litellm test-playground test-clients test-install test-trained

test-llama-server: .venv/with-test
	$(BIN)/python -m benchmarks.servers
	$(BIN)/pytest -m llama_server $(ARGS)

test-transformers: .venv/with-test .venv/with-transformers
	$(BIN)/pytest -m transformers $(ARGS)

# Downloads 7 GB of weights, and keeps them as 3.7 GB of GGUF files.
test-trained: .venv/with-test .venv/with-transformers .venv/with-trained-test
	$(BIN)/pytest -m trained $(ARGS)

# Needs `chromium` on the PATH, or CHROMIUM set to a browser of that kind.
test-playground: .venv/with-test .venv/with-playground-test
	$(BIN)/python -m benchmarks.servers
	$(BIN)/pytest -m playground $(ARGS)

# Needs Node.js and npm.
test-clients: .venv/with-test .venv/with-clients-test
	PYTHON=$(PYTHON) tests/environments/clients.sh
	$(BIN)/pytest -m clients $(ARGS)

# Needs `python3.10` too, or OLDEST_PYTHON set to its path, for the lower bounds.
test-install: .venv/with-test
	$(BIN)/pytest -m install $(ARGS)

# vLLM runs in an environment of its own, inside a network namespace that has only loopback.
test-vllm: .venv/with-test
	PYTHON=$(PYTHON) tests/environments/vllm.sh
	$(BIN)/python -m tests.vllm_server $(TEST_CACHE)/vllm/bin/python -m pytest -m vllm \
		--confcutdir tests/integrations/vllm tests/integrations/vllm/inside
	$(BIN)/python -m tests.vllm_server $(BIN)/python -m pytest -m vllm $(ARGS)

# Needs `micromamba`. Ollama and LiteLLM run inside such a namespace too.
test-ollama: .venv/with-test
	tests/environments/ollama.sh
	$(BIN)/python -m tests.vllm_server $(BIN)/python -m pytest -m ollama $(ARGS)

test-litellm: .venv/with-test
	PYTHON=$(PYTHON) tests/environments/litellm.sh
	$(BIN)/python -m benchmarks.servers
	$(BIN)/python -m tests.vllm_server $(BIN)/python -m pytest -m litellm $(ARGS)

test-triton: .venv/with-test .venv/with-triton
	PYTHON=$(PYTHON) tests/environments/triton.sh
	$(BIN)/pytest -m triton $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# For a GPU, add to CMAKE_ARGS: `CMAKE_ARGS=-DGGML_CUDA=on make serve`.
.venv/installed: pyproject.toml src/stopwhen/engines/local/top_k.c | $(BIN)/pip
	@echo "Installing llama.cpp. The first time, this compiles it: about 3 minutes on 2 cores."
	@CMAKE_ARGS="-DLLAVA_BUILD=OFF -DCMAKE_PROJECT_llama.cpp_INCLUDE='$(CURDIR)/llama-cpp.cmake' $$CMAKE_ARGS" \
		$(BIN)/pip install --verbose --no-deps $(LLAMA) 2>&1 | tee .venv/llama-cpp.log \
		| grep --line-buffered -oE '^ *\[ *[0-9]+(/[0-9]+|%)\]' || true
	@$(BIN)/pip show --quiet llama-cpp-python || { tail -n 40 .venv/llama-cpp.log; exit 1; }
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/with-%: .venv/installed
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
