# The tests install the programs they need by themselves: see docs/development.md.

.PHONY: test demo up

# ARGS goes to the test programs, as in `make test ARGS=direct::`.
test:
	cargo test --workspace --locked -- $(ARGS)

# Not `cargo run`, which takes one package, and so would build the dependencies a second time.
demo up:
	cargo build --workspace --locked
	$(or $(CARGO_TARGET_DIR),target)/debug/demo $(if $(filter up,$@),--up)

# Measures the binaries that the images ship. ARGS=--help lists the choices; see docs/performance.md.
.PHONY: bench
bench: static
	RUSTFLAGS='-C target-feature=+crt-static' cargo build --release --locked --target $(triple) --workspace --bin bench
	PRODUCT=$(binaries) $(or $(CARGO_TARGET_DIR),target)/$(triple)/release/bench $(ARGS)

include deploy/release.mk
