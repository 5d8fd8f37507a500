# The Python environment and the verifier. Paths are relative to the root of the repository.

# Depend on this file to have build/venv.
VENV := build/venv/.installed
PIP_INSTALL := build/venv/bin/python -m pip install --quiet --disable-pip-version-check

all: build/bin/occlum-verify

# The verifier is installed in place, so an edit to its source needs no rebuild.
$(VENV): scripts/requirements.txt verifier/pyproject.toml
	python3 -m venv build/venv
	$(PIP_INSTALL) --requirement scripts/requirements.txt
	$(PIP_INSTALL) --no-build-isolation --no-deps --editable verifier
	touch $@

.PHONY: bench-verifier
bench-verifier: build/bin/occlum-verify $(foreach kind,guarded mpx,$(addprefix build/programs/$(kind)/,lua bzip2 sqlite3))
	cd test && ../build/venv/bin/python -m verifier.speed $(BENCH_ARGS)

build/bin/occlum-verify: $(VENV)
	mkdir -p $(@D)
	ln -sf ../venv/bin/occlum-verify $@
	touch $@
