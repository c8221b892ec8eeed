# Debian's own Python, because the tests use Debian's NumPy and pytest. It is also the oldest supported.
PYTHON ?= /usr/bin/python3
PYTHON_PACKAGES := python3-dev python3-pip python3-setuptools python3-wheel python3-numpy
PYTHON_SITE := $(abspath build/python/site)
PYTHON_SOURCES := $(shell find client daemon proto -type f -not -path '*/examples/*' -not -name '*.pyc')
PYTEST = $(TEST_ENVIRONMENT) timeout $(TEST_TIMEOUT) $(1) -B -m pytest -q -p no:cacheprovider
PIP_INSTALL = -m pip install -q --no-build-isolation --no-index --root-user-action=ignore

.PHONY: python-cpython python-installs python-bare python-versions python-torch

# From a copy, since pip leaves its work beside the source.
define install_package
	rm -rf $(2) && mkdir -p $(2) && cp -r Makefile client daemon proto $(2)
	CFLAGS='-O2 $(if $(WERROR),-Werror)' $(1) $(PIP_INSTALL) --target $(2)/site $(2)/client/python
endef

$(PYTHON_SITE)/slabd: $(PYTHON_SOURCES)
	$(call install_package,$(PYTHON),build/python)

run/python: all $(PYTHON_SITE)/slabd $(BUILD)/examples/decoder
	@PYTHONPATH=$(PYTHON_SITE) $(call PYTEST,$(PYTHON)) tests/python

python-cpython:
	@tests/support/need-packages $(BUILD_PACKAGES) $(PYTHON_PACKAGES) libpython3.11-testsuite
	+@$(SUBMAKE) $(PYTHON_SITE)/slabd
	PYTHONPATH=$(PYTHON_SITE) $(PYTHON) -B tests/python/cpython.py

python-installs:
	@tests/support/need-packages $(BUILD_PACKAGES) $(PYTHON_PACKAGES) python3-build git
	PYTHON=$(PYTHON) tests/python/installs build/python-installs

python-bare: python-installs
	@tests/support/need-packages mmdebstrap
	tests/python/bare-root build/python-installs/dist/*.whl

# These take their Pythons from conda-forge, and need micromamba.
CONDA := $(abspath build/conda)
CONDA_PACKAGES_newest := 'python>=3.15'
CONDA_PACKAGES_free := python-freethreading
CONDA_PACKAGES_torch := pytorch-cpu pyarrow pandas joblib

$(CONDA)/%/bin/python:
	micromamba create -q -y -p $(CONDA)/$* -c conda-forge $(CONDA_PACKAGES_$*) numpy pytest pip setuptools

build/python-%/site/slabd: $(CONDA)/%/bin/python $(PYTHON_SOURCES)
	$(call install_package,$<,build/python-$*)

# The last line runs what the newest Python has built on the oldest.
python-versions: all $(BUILD)/examples/decoder build/python-newest/site/slabd build/python-free/site/slabd
	PYTHONPATH=$(abspath build/python-newest/site) $(call PYTEST,$(CONDA)/newest/bin/python) tests/python
	PYTHONPATH=$(abspath build/python-free/site) $(call PYTEST,$(CONDA)/free/bin/python) tests/python
	PYTHONPATH=$(abspath build/python-newest/site) $(call PYTEST,$(PYTHON)) tests/python

python-torch: all $(CONDA)/torch/bin/python $(PYTHON_SITE)/slabd
	PYTHONPATH=$(PYTHON_SITE):$(abspath client/examples) $(call PYTEST,$(CONDA)/torch/bin/python) \
		tests/python/torch_tests.py
