# The tests install the programs they need by themselves: see docs/development.md.

.PHONY: test demo up

# ARGS goes to the test programs, as in `make test ARGS=direct::`.
test:
	cargo test --workspace --locked -- $(ARGS)

# Not `cargo run`, which takes one package, and so would build the dependencies a second time.
demo up:
	cargo build --workspace --locked
	$(or $(CARGO_TARGET_DIR),target)/debug/demo $(if $(filter up,$@),--up)

include deploy/release.mk
