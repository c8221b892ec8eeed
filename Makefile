VERSION := 0.3.0
SONAME := libslabd.so.0

PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
ZSHDIR ?= $(PREFIX)/share/zsh/site-functions
UNITDIR ?= $(PREFIX)/lib/systemd/system

# make SANITIZE=address,undefined test; each choice builds in a directory of its own.
comma := ,
BUILD ?= build$(if $(SANITIZE),/$(subst $(comma),-,$(SANITIZE)))
OBJCOPY ?= objcopy
CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wmissing-prototypes -Wstrict-prototypes -Wvla \
	-Wno-unused-parameter -Wno-missing-field-initializers -Wno-format-nonliteral \
	$(if $(WERROR),-Werror)
SANITIZER := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -DSLABD_VALIDATE=true)
LANGUAGE := -std=gnu11 -D_GNU_SOURCE -DSLABD_VERSION='"$(VERSION)"' -I. -Iclient/include
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(SANITIZER) -pthread -fPIC -fno-semantic-interposition \
	-MMD -MP $(CPPFLAGS) $(CFLAGS) $(OBJECT_FLAGS)
COMPILE_CPP = $(CXX) -std=c++17 -pedantic -Wall -Wextra -Wshadow $(if $(WERROR),-Werror) $(SANITIZER) -pthread \
	-Iclient/include $(CPPFLAGS) $(CFLAGS) $(LDFLAGS)
LINK = $(CC) $(SANITIZER) -pthread $(CFLAGS) $(LDFLAGS)

BUILD_PACKAGES := gcc libc6-dev libevent-dev libjansson-dev libsystemd-dev libinih-dev \
	libncurses-dev scdoc valgrind
DAEMON_LIBS := -levent_core -ljansson -lsystemd -linih -lresolv
CLI_LIBS := -ljansson -lncurses -ltinfo

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard $(1)))
PROTO := $(call objects,proto/*/*.c proto/*/*/*.c)
LIBRARY := $(call objects,client/lib/*.c client/lib/*/*.c) $(filter-out %/parse.o,$(PROTO))
DAEMON := $(call objects,daemon/*.c daemon/*/*.c) $(PROTO) $(BUILD)/obj/interfaces.o
EXAMPLES := $(patsubst client/%.c,$(BUILD)/%,$(filter-out %/avbuffer.c %/decoder.c,$(wildcard client/examples/*.c)))
# For a program one directory below the shared library.
USE_SHARED = -L$(BUILD) -lslabd -Wl,-rpath,'$$ORIGIN/..'

.PHONY: all demo install deb clean
.SECONDARY:
.DELETE_ON_ERROR:
MAKEFLAGS += --no-print-directory
# For the targets that install packages first, and then build in a make of their own.
SUBMAKE = $(MAKE) -s $(if $(findstring -j,$(MAKEFLAGS)),,-j$(shell nproc))

# The elements are built if GStreamer's headers are there. gst-launch-1.0 cannot load a sanitized plugin.
GSTREAMER_PACKAGES := pkg-config libgstreamer1.0-dev libgstreamer-plugins-base1.0-dev
GSTREAMER_MODULES := gstreamer-base-1.0 gstreamer-video-1.0 gstreamer-audio-1.0 gio-2.0
GSTREAMER_FLAGS = $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(GSTREAMER_MODULES)))
PLUGIN := $(if $(SANITIZE),,$(shell pkg-config --exists $(GSTREAMER_MODULES) 2>/dev/null && \
	echo $(BUILD)/gstreamer-1.0/libgstslabd.so))

all: $(BUILD)/slabd $(BUILD)/slabctl $(BUILD)/libslabd.so $(BUILD)/libslabd.a $(EXAMPLES) $(PLUGIN)

$(BUILD)/obj/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

EXPAND_OPTIONS = CC='$(CC)' proto/options/expand
OPTION_TABLE := proto/options/table.h proto/options/expand

$(BUILD)/io.slabd.varlink: proto/varlink/io.slabd.varlink.in $(OPTION_TABLE)
	@mkdir -p $(@D)
	$(EXPAND_OPTIONS) <$< >$@

# The daemon serves the interface files, so each becomes a string: io_slabd_varlink and the like.
$(BUILD)/interfaces.c: $(BUILD)/io.slabd.varlink proto/varlink/org.varlink.service.varlink
	for file in $^; do \
		echo "const char $$(basename $$file | tr . _)[] ="; \
		sed 's/["\\]/\\&/g; s/.*/"&\\n"/' $$file; \
		echo ';'; \
	done >$@

$(BUILD)/obj/interfaces.o: $(BUILD)/interfaces.c
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

$(BUILD)/slabd: $(DAEMON)
	$(LINK) $^ $(DAEMON_LIBS) -o $@

$(BUILD)/slabctl: $(call objects,client/cli/*.c) $(PROTO) $(BUILD)/libslabd.a
	$(LINK) $^ $(CLI_LIBS) -o $@

# Never unloaded, because threads and fork() keep calling back into it.
$(BUILD)/$(SONAME): $(LIBRARY) client/lib/libslabd.map
	$(LINK) -shared -Wl,-soname,$(SONAME),--version-script,client/lib/libslabd.map,-z,nodelete \
		-Wl,-Bsymbolic-functions $(LIBRARY) -ljansson -o $@

$(BUILD)/libslabd.so: $(BUILD)/$(SONAME)
	ln -sf $(SONAME) $@

# objcopy cannot hide a name inside the code that -flto leaves for the linker.
$(LIBRARY): OBJECT_FLAGS := -fno-lto

# One object, so that our internal names can be hidden from a static link too.
$(BUILD)/libslabd.a: $(LIBRARY)
	$(CC) -r -nostdlib $^ -o $(BUILD)/obj/libslabd.o
	$(OBJCOPY) --wildcard --keep-global-symbol='slabd_*' $(BUILD)/obj/libslabd.o
	$(AR) rcs $@ $(BUILD)/obj/libslabd.o

# For the Python extension, which also uses internal names.
$(BUILD)/libslabd-internal.a: $(LIBRARY)
	rm -f $@ && $(AR) qcs $@ $^

$(BUILD)/obj/client/gstreamer/%.o: OBJECT_FLAGS = $(GSTREAMER_FLAGS) -fvisibility=hidden

$(BUILD)/gstreamer-1.0/libgstslabd.so: $(call objects,client/gstreamer/*.c) $(BUILD)/libslabd.so
	@mkdir -p $(@D)
	$(LINK) -shared $(filter %.o,$^) -L$(BUILD) -lslabd $$(pkg-config --libs $(GSTREAMER_MODULES)) -o $@

$(BUILD)/examples/%: $(BUILD)/obj/client/examples/%.o $(BUILD)/libslabd.so
	@mkdir -p $(@D)
	$(LINK) $< $(USE_SHARED) $(LDLIBS) -o $@

# These need FFmpeg's libraries, so they are built only on request and for the tests.
$(BUILD)/examples/decoder: LDLIBS += -lavformat -lavcodec -lavutil
$(BUILD)/examples/avbuffer: LDLIBS += -lavutil

# This needs a C++ compiler, so it too is built only on request and for the tests.
$(BUILD)/examples/words: client/examples/words.cpp client/include/slabd.hpp $(BUILD)/libslabd.so
	@mkdir -p $(@D)
	$(COMPILE_CPP) $< $(USE_SHARED) -o $@

demo:
	@tests/support/need-packages $(BUILD_PACKAGES)
	+@$(SUBMAKE) all
	@client/examples/demo.sh $(BUILD)

FILL_IN = sed -e 's|@PREFIX@|$(PREFIX)|; s|@BINDIR@|$(BINDIR)|; s|@LIBDIR@|$(LIBDIR)|' \
	-e 's|@VERSION@|$(VERSION)|' $(if $(KEEPS_STORE),-e 's|^.\(FileDescriptorStorePreserve\)|\1|')
KEEPS_STORE ?= $(shell pkg-config --atleast-version=254 libsystemd 2>/dev/null && echo yes)

MAN_PAGES := $(patsubst docs/man/%.scd,$(BUILD)/man/%,$(wildcard docs/man/*.scd))

$(BUILD)/man/%: docs/man/%.scd $(OPTION_TABLE)
	@mkdir -p $(@D)
	$(EXPAND_OPTIONS) <$< >$@.scd
	scdoc <$@.scd >$@

# The daemon reads /etc/slabd whatever the prefix, so only an installation in /usr writes there.
CONFIG_FILE = $(DESTDIR)$(if $(filter /usr,$(PREFIX)),/etc,$(PREFIX)/share)/slabd/slabd.conf
INSTALL_TEXT = install -D -m 644 /dev/stdin

install: all $(MAN_PAGES)
	install -D -t $(DESTDIR)$(BINDIR) $(BUILD)/slabd $(BUILD)/slabctl
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/include $(wildcard client/include/*)
	$(if $(PLUGIN),install -D -m 644 -t $(DESTDIR)$(LIBDIR)/gstreamer-1.0 $(PLUGIN))
	install -D -m 644 -t $(DESTDIR)$(LIBDIR) $(BUILD)/$(SONAME) $(BUILD)/libslabd.a
	ln -sf $(SONAME) $(DESTDIR)$(LIBDIR)/libslabd.so
	$(FILL_IN) client/lib/slabd.pc.in | $(INSTALL_TEXT) $(DESTDIR)$(LIBDIR)/pkgconfig/slabd.pc
	$(FILL_IN) -e 's|@TARGET@|multi-user.target|' systemd/slabd.service.in systemd/hardening.conf | \
		$(INSTALL_TEXT) $(DESTDIR)$(UNITDIR)/slabd.service
	$(FILL_IN) -e 's|@TARGET@|default.target|' systemd/slabd.service.in | \
		$(INSTALL_TEXT) $(DESTDIR)$(PREFIX)/lib/systemd/user/slabd.service
	$(FILL_IN) systemd/slabd-metrics.service.in | $(INSTALL_TEXT) $(DESTDIR)$(UNITDIR)/slabd-metrics.service
	install -m 644 systemd/slabd.socket systemd/slabd-metrics.timer $(DESTDIR)$(UNITDIR)
	install -D -m 644 -t $(DESTDIR)$(PREFIX)/share/slabd systemd/alerts.yml $(BUILD)/io.slabd.varlink
	install -D -m 644 client/cli/completion.bash $(DESTDIR)$(PREFIX)/share/bash-completion/completions/slabctl
	install -D -m 644 client/cli/completion.zsh $(DESTDIR)$(ZSHDIR)/_slabctl
	install -m 644 systemd/slabd.socket $(DESTDIR)$(PREFIX)/lib/systemd/user
	install -D -m 644 systemd/slabd.sysusers $(DESTDIR)$(PREFIX)/lib/sysusers.d/slabd.conf
	test -e $(CONFIG_FILE) || install -D -m 644 systemd/slabd.conf $(CONFIG_FILE)
	install -d $(dir $(CONFIG_FILE))conf.d
	for page in $(MAN_PAGES); do \
		section=$${page##*.}; directory=$(DESTDIR)$(PREFIX)/share/man/man$$section; \
		install -D -m 644 -t $$directory $$page || exit; \
		for alias in $$(sed -n '5{s/ - .*//; s/^[^ ]*//; s/[,\\]//g; p}' docs/man/$${page##*/}.scd); do \
			ln -sf $${page##*/} $$directory/$$alias.$$section; \
		done; \
	done
	if [ -z "$(DESTDIR)" ] && [ "$$(id -u)" = 0 ]; then ldconfig; fi

DEB_DIRECTORY ?= build/deb

deb:
	@tests/support/need-packages $(BUILD_PACKAGES) $(GSTREAMER_PACKAGES) build-essential debhelper pkgconf
	systemd/make-deb $(VERSION) $(DEB_DIRECTORY)

clean:
	rm -rf build

# The Python package's sdist has no tests.
-include tests/tests.mk
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
