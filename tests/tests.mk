TEST_PACKAGES := $(BUILD_PACKAGES) libcmocka-dev pkg-config g++ socat jq
TEST_SOURCES := $(wildcard tests/integration/*.c tests/unit/*.c tests/crash/*.c)
TESTS := $(patsubst %.c,$(BUILD)/%,$(TEST_SOURCES))
SUPPORT := $(call objects,tests/support/*.c) $(PROTO)
TEST_ENVIRONMENT = PATH="$(abspath $(BUILD)):$(abspath $(BUILD))/examples:$$PATH" BUILD=$(BUILD)

.PHONY: test run-tests lint format bench

$(TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(SUPPORT) $(BUILD)/libslabd.a
	@mkdir -p $(@D)
	$(LINK) $^ -lcmocka -ljansson $(TEST_LDFLAGS) -o $@

# "make run/integration/fork" runs one program.
run/%: $(BUILD)/tests/% all
	@$(TEST_ENVIRONMENT) timeout 600 $<

# Tests mostly wait, so several run at once; the one that waits for the real timer goes first.
run-tests: run/integration/default_timer $(patsubst tests/%.c,run/%,$(TEST_SOURCES))

test:
	@tests/support/need-packages $(TEST_PACKAGES)
	+@$(SUBMAKE) all $(TESTS)
	+@$(MAKE) -s -k -j3 -Otarget run-tests

C_FILES = $(shell find proto daemon client tests -name '*.[ch]')
SCRIPTS = $(shell grep -rlE '^\#!/bin/(ba)?sh' .ci client tests systemd)

format:
	clang-format -i $(C_FILES)

lint:
	@tests/support/need-packages $(TEST_PACKAGES) clang-format clang-tidy shellcheck
	clang-format --dry-run --Werror $(C_FILES)
	shellcheck $(SCRIPTS)
	printf '%s\n' $(filter %.c,$(C_FILES)) | \
		xargs -P "$$(nproc)" -I {} clang-tidy --quiet {} -- $(LANGUAGE) -fno-caret-diagnostics

# Without these flags the compiler would see through malloc() and free(), and drop them.
$(BUILD)/obj/tests/bench/%.o: CFLAGS += -fno-builtin-malloc -fno-builtin-free

$(BUILD)/bench/bench: $(call objects,tests/bench/*.c) $(BUILD)/libslabd.so
	@mkdir -p $(@D)
	$(LINK) $(filter %.o,$^) $(USE_SHARED) -o $@

bench:
	@tests/support/need-packages $(BUILD_PACKAGES)
	+@$(SUBMAKE) all $(BUILD)/bench/bench
	@$(BUILD)/slabd -- $(BUILD)/bench/bench $(BENCH_FLAGS)
