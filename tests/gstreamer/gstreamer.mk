GSTREAMER_TEST_PACKAGES := $(GSTREAMER_PACKAGES) gstreamer1.0-tools gstreamer1.0-plugins-base \
	gstreamer1.0-plugins-good gstreamer1.0-libav
# A warning of GLib's or GStreamer's ends the process. The registry is built once, before the tests.
GSTREAMER_ENVIRONMENT = LD_LIBRARY_PATH=$(abspath $(BUILD)) GST_PLUGIN_PATH=$(abspath $(BUILD))/gstreamer-1.0 \
	GST_REGISTRY=$(abspath $(BUILD))/gstreamer-registry G_DEBUG=fatal-warnings

$(BUILD)/obj/tests/gstreamer/%.o: OBJECT_FLAGS = $(GSTREAMER_FLAGS)

$(BUILD)/tests/gstreamer/harness: $(BUILD)/obj/tests/gstreamer/harness.o
	@mkdir -p $(@D)
	$(LINK) $< -lcmocka $$(pkg-config --libs gstreamer-check-1.0 $(GSTREAMER_MODULES)) -o $@

run/gstreamer: all $(BUILD)/tests/gstreamer/harness $(PYTHON_SITE)/slabd
	@$(GSTREAMER_ENVIRONMENT) G_DEBUG= $${GST_LAUNCH:-gst-launch-1.0} -q fakesrc num-buffers=1 ! fakesink
	@$(GSTREAMER_ENVIRONMENT) $(TEST_ENVIRONMENT) timeout $(TEST_TIMEOUT) slabd -- $(BUILD)/tests/gstreamer/harness
	@$(GSTREAMER_ENVIRONMENT) PYTHONPATH=$(PYTHON_SITE):tests/python $(call PYTEST,$(PYTHON)) tests/gstreamer $(PYTEST_FLAGS)

# The same tests on conda-forge's newest GStreamer. It needs micromamba.
.PHONY: gstreamer-newest
$(CONDA)/gstreamer/bin/gst-launch-1.0:
	micromamba create -q -y -p $(CONDA)/gstreamer -c conda-forge gstreamer gst-plugins-base gst-plugins-good \
		gst-libav glib zlib expat

gstreamer-newest: $(CONDA)/gstreamer/bin/gst-launch-1.0
	+GST_LAUNCH=$< PKG_CONFIG_PATH=$(CONDA)/gstreamer/lib/pkgconfig \
		$(SUBMAKE) BUILD=build/gstreamer-newest LDFLAGS=-Wl,-rpath,$(CONDA)/gstreamer/lib run/gstreamer
