# Every target does its own set-up. JOBS is how many compilers, or traced programs, run at once.
JOBS ?= $(shell nproc | awk '{print ($$1 > 8 ? 8 : $$1)}')
BIN := .venv/bin

.PHONY: setup setup-tests bundle wheel demo test test-all unit-tests accuracy hardware fine-tuning clusters fit verdicts searches causes what-ifs planners bench lint format clean

setup:
	JOBS=$(JOBS) scripts/setup

setup-tests:
	JOBS=$(JOBS) scripts/setup --tests

bundle: setup
	rm -rf dist/bin dist/lib
	cmake --install build --prefix dist --strip >/dev/null

wheel: setup-tests
	JOBS=$(JOBS) packaging/wheel

demo: setup
	$(BIN)/trace run yolov3 --bs 16
	$(BIN)/simulate --gpu 2080ti --bs 8

unit-tests: setup-tests
	cmake --build build --parallel $(JOBS) --target unit_tests allocator_twins
	ctest --test-dir build --output-on-failure --parallel $(JOBS) --progress

test: unit-tests
	$(BIN)/python -m pytest -n $(JOBS) -m "not long"

test-all: unit-tests
	scripts/setup-clusters
	JOBS=$(JOBS) scripts/lint --all
	$(BIN)/python -m pytest -n $(JOBS)
	JOBS=$(JOBS) scripts/fuzz

accuracy: setup-tests hardware what-ifs
	cmake --build build --parallel $(JOBS) --target allocator_twins
	$(BIN)/python -m pytest -n $(JOBS) -rPs tests/accuracy tests/allocator tests/import/test_answers.py --full

# These trace everything afresh. Run their scripts by hand to go on from the traces that are there.
hardware: setup-tests
	scripts/setup-older-frameworks
	cmake --build build --parallel $(JOBS) --target kernel_model
	rm -rf build/accuracy/traces
	JOBS=$(JOBS) $(BIN)/python accuracy/run.py

fine-tuning: setup-tests
	scripts/setup-fine-tuning
	rm -rf build/accuracy/traces
	JOBS=$(JOBS) $(BIN)/python accuracy/fine_tuning.py

clusters: setup-tests
	scripts/setup-clusters
	cmake --build build --parallel $(JOBS) --target link_model
	rm -rf build/accuracy/traces
	JOBS=$(JOBS) $(BIN)/python accuracy/clusters.py

fit: setup-tests
	cmake --build build --parallel $(JOBS) --target kernel_model link_model
	rm -rf build/accuracy/traces
	JOBS=$(JOBS) $(BIN)/python accuracy/fit.py
	$(BIN)/python accuracy/collectives.py
	JOBS=$(JOBS) scripts/setup

verdicts: setup-tests
	rm -rf build/accuracy/truths
	JOBS=$(JOBS) $(BIN)/python accuracy/verdicts.py

searches: setup-tests
	rm -rf build/accuracy/runs
	JOBS=$(JOBS) $(BIN)/python accuracy/search.py

causes: setup-tests
	rm -rf build/accuracy/causes
	JOBS=$(JOBS) $(BIN)/python accuracy/findings.py

what-ifs: setup-tests
	$(BIN)/python -m pytest -n $(JOBS) tests/what_if --full

planners: setup-tests
	$(BIN)/python -m pytest -n $(JOBS) -rP tests/advise --full

bench: setup-tests
	cmake --build build --parallel $(JOBS) --target replay_speed
	PYTHONPATH=scripts $(BIN)/python bench/run.py $(ONLY)

# clang-tidy reads the latest changes, or with SINCE=REVISION all that came after that.
lint: setup-tests
	JOBS=$(JOBS) scripts/lint $(SINCE)

format: setup-tests
	cmake --build build --parallel $(JOBS) --target python_keywords
	build/job/keywords/python_keywords >tracer/python/vramcast/keywords.py
	git ls-files -co --exclude-standard '*.cpp' '*.h' '*.js' '*.proto' | xargs clang-format -i
	$(BIN)/ruff format --quiet

clean:
	rm -rf build build-wheel dist .venv
