VERSION := 0.1.0
SONAME := libslabd.so.0

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib

# make SANITIZE=address,undefined test; each choice builds in a directory of its own.
comma := ,
BUILD ?= build$(if $(SANITIZE),/$(subst $(comma),-,$(SANITIZE)))
OBJCOPY ?= objcopy
CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wmissing-prototypes -Wstrict-prototypes -Wvla \
	-Wno-unused-parameter -Wno-missing-field-initializers -Wno-format-nonliteral \
	$(if $(WERROR),-Werror)
SANITIZER := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all)
LANGUAGE := -std=gnu11 -D_GNU_SOURCE -DSLABD_VERSION='"$(VERSION)"' -I. -Iclient/include
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(SANITIZER) -pthread -fPIC -fno-semantic-interposition \
	-MMD -MP $(CPPFLAGS) $(CFLAGS)
LINK = $(CC) $(SANITIZER) -pthread $(CFLAGS) $(LDFLAGS)

BUILD_PACKAGES := gcc libc6-dev libevent-dev libjansson-dev libsystemd-dev libinih-dev
DAEMON_LIBS := -levent_core -ljansson -lsystemd -linih
CLI_LIBS := -ljansson

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard $(1)))
PROTO := $(call objects,proto/*.c)
LIBRARY := $(call objects,client/*.c) $(filter-out %/spelling.o,$(PROTO))
DAEMON := $(call objects,daemon/*.c) $(PROTO)
EXAMPLES := $(patsubst client/%.c,$(BUILD)/%,$(wildcard client/examples/*.c))
# For a program one directory below the shared library.
USE_SHARED = -L$(BUILD) -lslabd -Wl,-rpath,'$$ORIGIN/..'

.PHONY: all demo install clean
.SECONDARY:
.DELETE_ON_ERROR:
MAKEFLAGS += --no-print-directory
# For the targets that install packages first, and then build in a make of their own.
SUBMAKE = $(MAKE) -s $(if $(findstring -j,$(MAKEFLAGS)),,-j$(shell nproc))

all: $(BUILD)/slabd $(BUILD)/slabctl $(BUILD)/libslabd.so $(BUILD)/libslabd.a $(EXAMPLES)

$(BUILD)/obj/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

$(BUILD)/obj/daemon/methods.o: $(wildcard proto/*.varlink)

$(BUILD)/slabd: $(DAEMON)
	$(LINK) $^ $(DAEMON_LIBS) -o $@

$(BUILD)/slabctl: $(call objects,client/cli/*.c) $(PROTO) $(BUILD)/libslabd.a
	$(LINK) $^ $(CLI_LIBS) -o $@

# Never unloaded, because threads and fork() keep calling back into it.
$(BUILD)/$(SONAME): $(LIBRARY) client/libslabd.map
	$(LINK) -shared -Wl,-soname,$(SONAME),--version-script,client/libslabd.map,-z,nodelete \
		-Wl,-Bsymbolic-functions $(LIBRARY) -ljansson -o $@

$(BUILD)/libslabd.so: $(BUILD)/$(SONAME)
	ln -sf $(SONAME) $@

# One object, so that our internal names can be hidden from a static link too.
$(BUILD)/libslabd.a: $(LIBRARY)
	$(CC) -r -nostdlib $^ -o $(BUILD)/obj/libslabd.o
	$(OBJCOPY) --wildcard --keep-global-symbol='slabd_*' $(BUILD)/obj/libslabd.o
	$(AR) rcs $@ $(BUILD)/obj/libslabd.o

$(BUILD)/examples/%: $(BUILD)/obj/client/examples/%.o $(BUILD)/libslabd.so
	@mkdir -p $(@D)
	$(LINK) $< $(USE_SHARED) -o $@

demo:
	@tests/support/need-packages $(BUILD_PACKAGES)
	+@$(SUBMAKE) all
	@client/examples/demo.sh $(BUILD)

FILL_IN = sed -e 's|@PREFIX@|$(PREFIX)|; s|@BINDIR@|$(BINDIR)|; s|@LIBDIR@|$(LIBDIR)|' \
	-e 's|@VERSION@|$(VERSION)|'

install: all
	install -D -t $(DESTDIR)$(BINDIR) $(BUILD)/slabd $(BUILD)/slabctl
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/include client/include/slabd.h
	install -D -m 644 -t $(DESTDIR)$(LIBDIR) $(BUILD)/$(SONAME) $(BUILD)/libslabd.a
	ln -sf $(SONAME) $(DESTDIR)$(LIBDIR)/libslabd.so
	$(FILL_IN) client/slabd.pc.in | install -D -m 644 /dev/stdin $(DESTDIR)$(LIBDIR)/pkgconfig/slabd.pc
	if [ -z "$(DESTDIR)" ] && [ "$$(id -u)" = 0 ]; then ldconfig; fi

clean:
	rm -rf build

include tests/tests.mk
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
