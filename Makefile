# The tests install the programs they need by themselves: see docs/development.md.

.PHONY: test demo up

# FORM=whole adds the long tests. ARGS goes to the test programs, as in `make test ARGS=direct::`. They spend much time
# waiting, and cargo runs them one after the other, so three runs go side by side. Under the batch policy a thread that
# wakes does not interrupt another, which saves much switching among their many processes.
test: export E2E_FORM = $(or $(FORM),short)
test:
	cargo test --workspace --locked --no-run --lib --bins --test '*'
	chrt --batch 0 $(MAKE) --no-print-directory --jobs=3 --keep-going test-scenarios test-plugins test-rest

.PHONY: test-scenarios test-plugins test-rest
test-scenarios test-plugins:
	cargo test --workspace --locked --test $(@:test-%=%) -- $(ARGS)

test-rest: programs = $(filter-out scenarios plugins fixtures,$(basename $(notdir $(wildcard e2e/tests/*))))
test-rest:
	cargo test --workspace --locked --no-fail-fast --lib --bins $(addprefix --test ,$(programs)) -- $(ARGS)

# Scenarios on a real kubelet. Needs root. FORM=short leaves out the long ones.
.PHONY: test-node
test-node:
	E2E_NODE=1 E2E_FORM=$(FORM) cargo test --workspace --locked --test node -- $(ARGS)

# Scenarios on the cluster that KUBECONFIG names, with STORAGE_CLASS and SNAPSHOT_CLASSES. See docs/tested.md.
.PHONY: test-cluster
test-cluster:
	E2E_CLUSTER=1 E2E_PATIENCE=$(or $(E2E_PATIENCE),600) cargo test --workspace --locked --test cluster -- $(ARGS)

# Not `cargo run`, which takes one package, and so would build the dependencies a second time.
demo up:
	cargo build --workspace --exclude bench --locked
	$(or $(CARGO_TARGET_DIR),target)/debug/demo $(if $(filter up,$@),--up)

# Static, as in the images, but built with the benchmark, so that dependencies are built once.
# ARGS=--help lists the choices; see docs/performance.md.
.PHONY: bench
bench:
	RUSTFLAGS='-C target-feature=+crt-static' cargo build --release --locked --target $(triple) --workspace \
		--bin bench --bin snapshot-controller --bin csi-snapshotter --bin snapshot-scheduler --bin kubectl-volumesnapshot
	PRODUCT=$(binaries) $(or $(CARGO_TARGET_DIR),target)/$(triple)/release/bench $(ARGS)

# The model check with more faults and more histories, from a new seed unless MODEL_SEED is set. Only our own crate is
# optimised, so no dependency is built again. See docs/reliability.md.
.PHONY: model
model: optimised = profile.test.package.snapshot-core
model:
	MODEL_DEEP=1 MODEL_SEED=$${MODEL_SEED:-$$(date +%s)} cargo test --package snapshot-core --locked \
		--config $(optimised).opt-level=2 --config $(optimised).debug-assertions=false \
		-- --include-ignored --nocapture $(or $(ARGS),model::)
	cargo test --workspace --locked --lib -- --include-ignored --nocapture rollback::model:: scratch::model::

# A million lifecycles with faults, in virtual time, from a new seed unless SIMULATION_SEED is set.
.PHONY: simulation
simulation: optimised = $(foreach crate,snapshot-core controller,--config profile.test.package.$(crate).opt-level=2)
simulation:
	SIMULATION_LIFECYCLES=$${SIMULATION_LIFECYCLES:-1000000} SIMULATION_SEED=$${SIMULATION_SEED:-$$(date +%s)} \
		cargo test --package controller --lib --locked $(optimised) -- --nocapture lifecycles::

# ARGS sets its size and seed, as in `make soak ARGS="--lifecycles=1000 --kills=20 --seed=7"`.
.PHONY: soak
soak:
	cargo build --workspace --exclude bench --locked
	$(or $(CARGO_TARGET_DIR),target)/debug/soak $(ARGS)
	$(MAKE) --no-print-directory walk

# The plugins' random walk in its long form, from a new seed unless WALK_SEED is set.
.PHONY: walk
walk:
	WALK_SEED=$${WALK_SEED:-$$(date +%s)} WALK_STEPS=$${WALK_STEPS:-400} cargo test --workspace --locked --test plugins -- walk::

include deploy/release.mk
