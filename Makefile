# The tests install the programs they need by themselves: see docs/development.md.

.PHONY: test

# ARGS goes to the test programs, as in `make test ARGS=direct::`.
test:
	cargo test --workspace --locked -- $(ARGS)

include deploy/release.mk
