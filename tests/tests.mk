include tests/python/python.mk
include tests/gstreamer/gstreamer.mk

TEST_PACKAGES := $(BUILD_PACKAGES) $(PYTHON_PACKAGES) python3-pytest ffmpeg libavformat-dev varlink-go git \
	 libcmocka-dev pkg-config g++ socat jq systemd util-linux procps tmux zsh $(GSTREAMER_TEST_PACKAGES)
TEST_SOURCES := $(wildcard tests/integration/*/*.c tests/unit/*.c tests/crash/*.c tests/service/*.c)
# The shim that injects faults replaces malloc(), as a sanitizer does.
TEST_SOURCES += $(if $(SANITIZE),,tests/faults/every_call.c)
# These start no threads that the others do not, and are slow under ThreadSanitizer.
ifeq ($(SANITIZE),thread)
TEST_SOURCES := $(filter-out tests/integration/cli/% tests/service/% tests/unit/%,$(TEST_SOURCES))
endif
TEST_TIMEOUT ?= 600
TESTS := $(patsubst %.c,$(BUILD)/%,$(TEST_SOURCES))
SUPPORT := $(call objects,tests/support/*.c) $(PROTO)
# The host's own memory pressure would shrink the caches that the tests count on.
TEST_ENVIRONMENT = PATH="$(abspath $(BUILD)):$(abspath $(BUILD))/examples:$$PATH" BUILD=$(BUILD) \
	MEMORY_PRESSURE_WATCH=/dev/null

.PHONY: test run-tests lint lint-tools format abi arm64 model instructions exhaustive limits soak fuzz packages vm

$(sort $(TESTS) $(BUILD)/tests/service/restart $(BUILD)/tests/service/queues): $(BUILD)/%: $(BUILD)/obj/%.o $(SUPPORT) $(BUILD)/libslabd.a
	@mkdir -p $(@D)
	$(LINK) $^ -Wl,-z,now -lcmocka -ljansson $(LDLIBS) -o $@

$(BUILD)/tests/integration/alloc/classes: | $(BUILD)/examples/avbuffer
$(addprefix $(BUILD)/tests/integration/alloc/,classes sharing_room): LDLIBS += -lm
$(BUILD)/tests/integration/queue/wait: LDLIBS += -levent_core
$(BUILD)/tests/unit/policy: $(call objects,daemon/memory/policy.c)
$(BUILD)/tests/unit/old_cache: $(call objects,daemon/migrate/old_cache.c daemon/store/memfd.c daemon/core/host.c \
	daemon/core/log.c daemon/core/settings.c daemon/core/memory.c)
$(BUILD)/tests/unit/store: LDLIBS += -lsystemd
$(BUILD)/tests/unit/store: $(call objects,daemon/systemd/store.c daemon/store/keeper.c daemon/core/host.c)

# "make run/integration/alloc/acquire" runs one program.
run/%: $(BUILD)/tests/% all
	@$(TEST_ENVIRONMENT) timeout $(TEST_TIMEOUT) $<

# "make CXX=clang++ BUILD=build/clang run/cpp" tries the other compiler.
$(BUILD)/tests/cpp/owners: tests/cpp/owners.cpp client/include/slabd.hpp $(BUILD)/libslabd.a
	@mkdir -p $(@D)
	$(COMPILE_CPP) $< $(BUILD)/libslabd.a -lcmocka -ljansson -o $@

run/cpp: $(BUILD)/tests/cpp/owners $(BUILD)/examples/words $(BUILD)/slabd
	@$(TEST_ENVIRONMENT) timeout $(TEST_TIMEOUT) slabd -- $<

# These need root, and say so without it.
run/service/%: $(BUILD)/tests/service/% all $(if $(SANITIZE),,$(BUILD)/tests/faults/shim.so)
	@$(TEST_ENVIRONMENT) timeout $(TEST_TIMEOUT) tests/support/user-manager $<

# The same tests under "slabd --supervise", which any user can run.
run/supervised/%: $(BUILD)/tests/service/% all $(if $(SANITIZE),,$(BUILD)/tests/faults/shim.so)
	@$(TEST_ENVIRONMENT) timeout $(TEST_TIMEOUT) $<

# Tests mostly wait, so several run at once; the one that waits for the real timer goes first.
run-tests: run/integration/daemon/default_timer run/crash/every_instruction run/crash/queue_instructions \
	$(if $(SANITIZE),,run/service/restart run/python run/gstreamer) run/cpp run/supervised/restart run/supervised/queues \
	$(patsubst tests/%.c,run/%,$(TEST_SOURCES))

test:
	@tests/support/need-packages $(TEST_PACKAGES)
	+@$(SUBMAKE) all $(TESTS)
	+@$(MAKE) -s -k -j4 -Otarget run-tests

C_FILES = $(shell find proto daemon client tests -name '*.[ch]' -o -name '*.[ch]pp')
SCRIPTS = $(shell grep -rlE '^\#!/bin/(ba)?sh' .ci client proto tests systemd)

format:
	@clang-format -i $(C_FILES)

# Apart, because make looks up the peers' flags before it runs a recipe's first line.
lint-tools: bench-peers
	@tests/support/need-packages $(TEST_PACKAGES) clang-format clang-tidy shellcheck flake8 mypy

lint: lint-tools
	tests/lint/structure.py
	@! grep -rn fail_system daemon || { echo 'the daemon uses fail_host(); see daemon/core/host.h'; false; }
	@! grep -rnE '\bskip\(\)|pytest\.(mark\.)?(importor)?skip' tests --include='*.c' --include='*.py' --exclude=process.c || \
		{ echo 'use skip_if(), so that CI can tell an expected skip'; false; }
	tests/rules/check --applies
	flake8 . tests/rules/check
	MYPYPATH=client/python mypy --strict --no-warn-unused-ignores --ignore-missing-imports \
		--cache-dir=build/mypy client/python/slabd client/python/setup.py client/examples/*.py \
		tests/lint/structure.py tests/rules/check
	clang-format --dry-run --Werror $(C_FILES)
	shellcheck $(SCRIPTS) client/cli/completion.bash
	printf '%s\n' $(filter-out $(if $(wildcard $(ZENOH)),,%/zenoh.c),$(filter %.c,$(C_FILES))) | \
		xargs -P "$$(nproc)" -I {} clang-tidy --quiet {} -- $(LANGUAGE) -fno-caret-diagnostics \
		$(filter-out -include rte_config.h,$(DPDK_FLAGS)) $(ICEORYX_FLAGS) $(GSTREAMER_FLAGS) -isystem $(ZENOH)/include \
		-isystem $(shell $(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')
	clang-tidy --quiet tests/cpp/owners.cpp client/examples/words.cpp -- -std=c++17 -Iclient/include -fno-caret-diagnostics

abi:
	@tests/support/need-packages $(BUILD_PACKAGES) abigail-tools
	+@$(SUBMAKE) $(BUILD)/libslabd.so
	tests/abi/check $(BUILD)/$(SONAME)

# Compiles only, so that no arm64 libraries are needed; their headers are the same everywhere.
arm64:
	@tests/support/need-packages $(BUILD_PACKAGES) gcc-aarch64-linux-gnu libc6-dev-arm64-cross
	+@$(SUBMAKE) CC=aarch64-linux-gnu-gcc BUILD=build/arm64 \
		CPPFLAGS="-idirafter /usr/include -idirafter /usr/include/$$(gcc -dumpmachine)" \
		$(patsubst %.c,build/arm64/obj/%.o,$(filter-out client/python/% client/gstreamer/% client/examples/% tests/%,$(filter %.c,$(C_FILES))))

include tests/compat/compat.mk
include tests/rules/rules.mk
include tests/bench/bench.mk

$(BUILD)/obj/tests/faults/shim.o: CFLAGS += -fno-builtin
$(BUILD)/tests/faults/shim.so: $(BUILD)/obj/tests/faults/shim.o
	@mkdir -p $(@D)
	$(LINK) -shared $< -o $@

$(BUILD)/tests/faults/every_call: $(BUILD)/obj/tests/faults/shim.o | $(BUILD)/tests/faults/shim.so

model:
	@tests/support/need-packages gcc libc6-dev spin
	tests/model/check

instructions:
	@tests/support/need-packages $(BUILD_PACKAGES) libcmocka-dev
	+@EVERY_INSTRUCTION=1 $(SUBMAKE) TEST_TIMEOUT=0 run/crash/every_instruction run/crash/queue_instructions

exhaustive:
	@tests/support/need-packages $(BUILD_PACKAGES) libcmocka-dev
	+@EXHAUSTIVE=1 $(SUBMAKE) TEST_TIMEOUT=0 run/crash/every_instruction run/crash/queue_instructions

limits:
	@tests/support/need-packages $(BUILD_PACKAGES) libcmocka-dev
	+@USE_16_GIB=1 $(SUBMAKE) run/integration/daemon/limits

soak:
	@tests/support/need-packages $(BUILD_PACKAGES) libcmocka-dev
	+@KILLS=10000 $(SUBMAKE) TEST_TIMEOUT=0 run/crash/storm run/crash/queue_storm

packages: deb
	@tests/support/need-packages lintian
	lintian --fail-on error,warning $(DEB_DIRECTORY)/*.changes
	for package in $(DEB_DIRECTORY)/*.deb; do dpkg -x $$package $(DEB_DIRECTORY)/root; done
	tests/support/use-installation $(DEB_DIRECTORY)/root /usr

vm: packages all
	@tests/support/need-packages mmdebstrap e2fsprogs qemu-system-x86
	+$(MAKE) deb VERSION=$(VERSION).1 DEB_DIRECTORY=build/deb-next
	BUILD=$(BUILD) tests/vm/run $(abspath build/vm) $(DEB_DIRECTORY) build/deb-next

FUZZ_SECONDS ?= 20
FUZZ = -max_total_time=$(FUZZ_SECONDS) -timeout=20 -verbosity=0 -print_funcs=0 -print_final_stats=1 -artifact_prefix=build/fuzz/

$(BUILD)/fuzz-%: $(BUILD)/obj/tests/fuzz/%.o $(BUILD)/obj/tests/fuzz/harness.o $(filter-out %/main.o,$(DAEMON))
	$(LINK) -fsanitize=fuzzer $^ $(DAEMON_LIBS) -o $@

fuzz:
	@tests/support/need-packages $(BUILD_PACKAGES) clang libclang-rt-dev
	+@$(SUBMAKE) CC=clang SANITIZE=fuzzer-no-link,address,undefined BUILD=build/fuzz \
		build/fuzz/fuzz-requests build/fuzz/fuzz-scans
	@mkdir -p build/fuzz/requests build/fuzz/scans
	@tr '\n' '\0' <tests/fuzz/requests.seeds >build/fuzz/requests/seeds
	build/fuzz/fuzz-requests $(FUZZ) -max_len=20000 build/fuzz/requests
	build/fuzz/fuzz-scans $(FUZZ) -max_len=1024 build/fuzz/scans
