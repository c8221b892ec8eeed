# One commit for each released format. Each is built from git history, in build/releases.
RELEASES := 20c32be d8c0327
LATEST_RELEASE := build/releases/$(lastword $(RELEASES))
# What they need to be built, besides what today's code does.
RELEASE_PACKAGES := libmd-dev
WITH_RELEASE = RELEASE=$(abspath build/releases/$*)
UPGRADE_TEST := $(BUILD)/tests/compat/upgrade

.PHONY: compat run-compat

build/releases/%/complete: tests/compat/build-release tests/compat/scene.c tests/compat/scene.h
	+tests/compat/build-release $* $(@D)
	@touch $@

$(UPGRADE_TEST): $(BUILD)/obj/tests/compat/upgrade.o $(SUPPORT) $(BUILD)/libslabd.a | all $(BUILD)/tests/faults/shim.so
	@mkdir -p $(@D)
	$(LINK) $^ -lcmocka -ljansson -o $@

compat/systemd-%: $(UPGRADE_TEST) build/releases/%/complete
	@$(TEST_ENVIRONMENT) $(WITH_RELEASE) timeout $(TEST_TIMEOUT) tests/support/user-manager $<

compat/supervised-%: $(UPGRADE_TEST) build/releases/%/complete
	@$(TEST_ENVIRONMENT) $(WITH_RELEASE) timeout $(TEST_TIMEOUT) $<

compat/programs-%: build/releases/%/complete all $(PYTHON_SITE)/slabd
	@$(WITH_RELEASE) PYTHONPATH=$(PYTHON_SITE) $(call PYTEST,$(PYTHON)) tests/compat/documented_programs.py

compat/preinst-%: build/releases/%/complete all
	@tests/compat/refuse-upgrade build/releases/$*/build $(BUILD)

compat/add-option: all
	@PYTHON=$(PYTHON) tests/compat/add-option $(BUILD)

run-compat: $(foreach kind,systemd supervised programs preinst,$(RELEASES:%=compat/$(kind)-%)) compat/add-option

compat:
	@tests/support/need-packages $(TEST_PACKAGES) $(RELEASE_PACKAGES)
	+@$(SUBMAKE) all $(UPGRADE_TEST) $(RELEASES:%=build/releases/%/complete)
	+@$(MAKE) -s -k -j4 -Otarget run-compat
