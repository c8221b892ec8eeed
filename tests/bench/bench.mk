# A peer is built if the compiler can find its header or library, and otherwise reported as skipped.
found = $(if $(filter /%,$(shell $(CC) -print-file-name=$(1))),$(2))
RELEASE_PEER = $(if $(shell git rev-parse -q --verify $(lastword $(RELEASES)) 2>/dev/null),release)
PEERS = slabd inline $(RELEASE_PEER) \
	glibc memfd socket $(call found,libjemalloc.so,jemalloc) $(call found,libmimalloc.so,mimalloc) \
	$(call found,librte_mempool.so,dpdk) $(call found,libiceoryx_binding_c.so,iceoryx) \
	$(if $(wildcard /usr/include/boost/interprocess),boost boost-4096)
ZENOH := $(CONDA)/zenoh
MESSAGE_PEERS = slabd $(RELEASE_PEER) pipe $(call found,librte_ring.so,dpdk dpdk-single) $(call found,libzmq.so,zeromq) \
	$(call found,libiceoryx_binding_c.so,iceoryx) $(if $(wildcard $(ZENOH)/include/zenoh.h),zenoh)
PEER_PACKAGES := g++ pkg-config valgrind libjemalloc-dev libmimalloc-dev libdpdk-dev libboost-dev \
	iceoryx libiceoryx-binding-c-dev libzmq3-dev
DPDK_FLAGS = $(patsubst -I%,-isystem %,$(shell pkg-config --cflags libdpdk))
ICEORYX_FLAGS = $(addprefix -isystem ,$(wildcard /usr/include/iceoryx/v*))
PEER_HEADERS := $(wildcard tests/bench/*.h)
# Without these, the compiler would see through malloc() and free(), and drop them.
PEER_FLAGS := -O2 -g -pthread -fno-builtin-malloc -fno-builtin-free
COMPILE_PEER = @mkdir -p $(@D) && $(CC) $(LANGUAGE) $(WARNINGS) $(PEER_FLAGS) $< -o $@

# What is measured is what a user would install.
INSTALLED := $(abspath $(BUILD))/installed/usr
USE_INSTALLED := -L$(INSTALLED)/lib -lslabd -Wl,-rpath,$(INSTALLED)/lib

$(INSTALLED)/lib/libslabd.so: $(BUILD)/libslabd.so $(BUILD)/slabd $(PLUGIN) | all
	+@$(MAKE) -s install DESTDIR=$(dir $(INSTALLED)) PREFIX=/usr LIBDIR=/usr/lib BINDIR=/usr/bin

USING_SLABD := $(addprefix $(BUILD)/,peers/slabd peers/inline messages/slabd messages/pipe)
USING_DPDK := $(addprefix $(BUILD)/,peers/dpdk messages/dpdk messages/dpdk-single)
$(USING_SLABD): PEER_LIBS = $(USE_INSTALLED)
$(USING_SLABD): $(INSTALLED)/lib/libslabd.so
$(USING_DPDK): PEER_LIBS = -O3 $(DPDK_FLAGS) $(shell pkg-config --libs libdpdk)
$(BUILD)/peers/iceoryx $(BUILD)/messages/iceoryx: PEER_LIBS = $(ICEORYX_FLAGS) -liceoryx_binding_c
$(BUILD)/messages/zeromq: PEER_LIBS = -lzmq
$(BUILD)/messages/zenoh: PEER_LIBS = -isystem $(ZENOH)/include -L$(ZENOH)/lib -lzenohc -Wl,-rpath,$(ZENOH)/lib
$(BUILD)/peers/jemalloc $(BUILD)/peers/mimalloc: PEER_LIBS = -l$(@F)

$(BUILD)/peers/%: tests/bench/peers/%.c $(PEER_HEADERS)
	$(COMPILE_PEER) $(PEER_LIBS)

$(BUILD)/messages/%: tests/bench/messages/%.c $(PEER_HEADERS)
	$(COMPILE_PEER) $(PEER_LIBS)

$(BUILD)/messages/dpdk-single: tests/bench/messages/dpdk.c $(PEER_HEADERS)
	$(COMPILE_PEER) '-DRING_FLAGS=(RING_F_SP_ENQ | RING_F_SC_DEQ)' $(PEER_LIBS)

$(addprefix $(BUILD)/peers/,glibc jemalloc mimalloc): tests/bench/peers/malloc.c $(PEER_HEADERS)
	$(COMPILE_PEER) $(PEER_LIBS)

# The same program as the peer "slabd", with the latest release's library. Its daemon is beside it.
$(BUILD)/peers/release $(BUILD)/messages/release: $(BUILD)/%/release: tests/bench/%/slabd.c $(PEER_HEADERS) $(LATEST_RELEASE)/complete
	$(COMPILE_PEER) -L$(LATEST_RELEASE)/build -lslabd -Wl,-rpath,$(abspath $(LATEST_RELEASE))/build
	ln -sf $(abspath $(LATEST_RELEASE))/build/slabd $@-daemon

$(BUILD)/peers/inline: tests/bench/peers/slabd.c $(PEER_HEADERS) client/include/slabd-inline.h
	$(COMPILE_PEER) -DINLINE $(PEER_LIBS)

$(BUILD)/peers/boost $(BUILD)/peers/boost-4096: tests/bench/peers/boost.cpp $(PEER_HEADERS)
	@mkdir -p $(@D)
	$(CXX) -I. $(PEER_FLAGS) -DNDEBUG -DNODE_SIZE=$(if $(findstring 4096,$(@F)),4096,256) $< -o $@

BENCHMARKS := $(patsubst tests/%.c,$(BUILD)/%,$(sort $(wildcard tests/bench/*.c)))

$(BENCHMARKS): $(BUILD)/%: $(BUILD)/obj/tests/%.o $(INSTALLED)/lib/libslabd.so
	@mkdir -p $(@D)
	$(LINK) $< $(USE_INSTALLED) -lm -o $@

.PHONY: bench bench-programs bench-peers bench-zenoh
bench-programs: all $(PYTHON_SITE)/slabd $(BENCHMARKS) $(addprefix $(BUILD)/peers/,$(PEERS)) \
	$(addprefix $(BUILD)/messages/,$(MESSAGE_PEERS))

bench-peers:
	@tests/support/need-packages $(PEER_PACKAGES)

# Debian has no Zenoh.
bench-zenoh:
	micromamba create -q -y -p $(ZENOH) -c conda-forge libzenohc

bench:
	@tests/support/need-packages $(BUILD_PACKAGES) $(PYTHON_PACKAGES)
	+@$(SUBMAKE) bench-programs
	@PYTHONPATH=$(PYTHON_SITE) $(PYTHON) -B tests/bench/compare.py $(BUILD) $(BENCH_FLAGS)
