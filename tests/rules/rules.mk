.PHONY: rules

# "make rules RULES=ticket" tries only the entries of tests/rules/table that have that text.
rules:
	@tests/support/need-packages $(TEST_PACKAGES) $(RELEASE_PACKAGES)
	+@$(SUBMAKE) $(LATEST_RELEASE)/complete
	+@RELEASE=$(LATEST_RELEASE) tests/rules/check $(RULES)
