# What a release is made of. The Makefile at the root includes this; docs/install.md explains the variables.

VERSION := $(shell sed -n 's/^version = "\(.*\)"$$/\1/p' Cargo.toml)
DEFAULT_IMAGE := localhost/snapshot-controller
IMAGE ?= $(DEFAULT_IMAGE)
SIDECAR_IMAGE ?= $(patsubst ./%,%,$(dir $(IMAGE))csi-snapshotter)
SCHEDULER_IMAGE ?= $(patsubst ./%,%,$(dir $(IMAGE))snapshot-scheduler)
PLUGIN_IMAGE ?= $(patsubst ./%,%,$(dir $(IMAGE))kubectl-volumesnapshot)
ARCH ?= $(if $(filter aarch64 arm64,$(shell uname -m)),arm64,amd64)
ENGINE ?= $(shell for engine in docker podman buildah; do $$engine info >/dev/null 2>&1 && echo $$engine && break; done)
DIST ?= dist
KUBECTL ?= kubectl
HELM ?= helm
SYFT ?= syft
RELEASE_URL ?= https://releases.example.com/v$(VERSION)

triple := $(if $(filter arm64,$(ARCH)),aarch64,x86_64)-unknown-linux-gnu
# Without BINARIES, a folder of binaries that are built already, `static` builds them.
binaries := $(or $(BINARIES),$(or $(CARGO_TARGET_DIR),target)/$(triple)/release)
archive := kubectl-volumesnapshot-$(VERSION)-linux-$(ARCH).tar.gz
name-images = sed -e 's|$(DEFAULT_IMAGE)|$(IMAGE)|' -e 's|localhost/csi-snapshotter|$(SIDECAR_IMAGE)|' \
	-e 's|localhost/snapshot-scheduler|$(SCHEDULER_IMAGE)|' -e 's|localhost/kubectl-volumesnapshot|$(PLUGIN_IMAGE)|'
check-variables = $(if $(findstring :,$(notdir $(IMAGE))),$(error IMAGE takes no tag: the tag is the version, $(VERSION))) \
	$(if $(filter amd64 arm64,$(ARCH)),,$(error ARCH is amd64 or arm64, not $(ARCH)))

.PHONY: crds copies static image image-in-container archive sbom dist dist-files

crds: ## Write the CRDs from their types in src/api
	WRITE_CRDS=1 cargo test --package api shipped_crds
	$(MAKE) copies

copies: ## Write the copies that deploy/copies.txt lists
	cd deploy && grep -v '^#' copies.txt | xargs -n 2 cp

# cargo-auditable puts the list of their dependencies into the binaries, where image scanners read it.
static:
	$(check-variables)
ifndef BINARIES
	cargo install --locked --root target/tools cargo-auditable@0.7.7
	PATH="$(CURDIR)/target/tools/bin:$$PATH" RUSTFLAGS='-C target-feature=+crt-static' \
		cargo auditable build --release --locked --target $(triple)
endif

build-image = $(or $(ENGINE),$(error no working docker, podman or buildah: install one, or set ENGINE)) build \
	--platform linux/$(ARCH) --build-arg VERSION=$(VERSION) --build-arg REVISION=$(shell git rev-parse HEAD 2>/dev/null)

define build-images
	$(build-image) $(1) --target snapshot-controller --tag $(IMAGE):$(VERSION) .
	$(build-image) $(1) --target csi-snapshotter --tag $(SIDECAR_IMAGE):$(VERSION) .
	$(build-image) $(1) --target snapshot-scheduler --tag $(SCHEDULER_IMAGE):$(VERSION) .
	$(build-image) $(1) --target kubectl-volumesnapshot --tag $(PLUGIN_IMAGE):$(VERSION) .
endef

image: static ## Build the images from binaries compiled here, with no base image
	$(call build-images,--build-context binaries=$(binaries))

image-in-container: ## Build the images with no Rust toolchain here, or for another ARCH
	$(check-variables)
	$(call build-images)

archive: static ## Write the plugin archive for ARCH to dist/
	rm -rf $(DIST)/stage && mkdir -p $(DIST)/stage/plugins
	cp LICENSE $(binaries)/kubectl-volumesnapshot $(binaries)/kubectl-create-volumesnapshot $(DIST)/stage/plugins
	cp $(binaries)/kubectl-volumesnapshot $(DIST)/stage/plugins/kubectl_complete-volumesnapshot
	cd $(DIST)/stage/plugins && tar --owner=0 --group=0 -czf ../../$(archive) *
	rm -r $(DIST)/stage

# Cargo.lock also has the crates of the tests, of the build and of other systems, so syft gets only the linked ones.
sbom: ## Write a bill of materials of the binaries to dist/
	rm -rf $(DIST)/stage && mkdir -p $(DIST)/stage
	cargo tree --locked --edges normal,no-proc-macro --prefix none --format '{p}' \
		--target x86_64-unknown-linux-gnu --target aarch64-unknown-linux-gnu > $(DIST)/stage/linked
	awk 'NR == FNR { linked["\"" $$1 "\" \"" substr($$2, 2) "\""]; next } ($$4 " " $$7) in linked' \
		$(DIST)/stage/linked RS= ORS='\n\n' Cargo.lock > $(DIST)/stage/Cargo.lock
	SYFT_CHECK_FOR_APP_UPDATE=false $(SYFT) scan file:$(DIST)/stage/Cargo.lock --source-name snapshot-controller \
		--source-version $(VERSION) --output spdx-json=$(DIST)/sbom.spdx.json
	rm -r $(DIST)/stage

dist: archive ## Write flat manifests, the chart and the plugin archive for IMAGE to dist/
	$(MAKE) dist-files

dist-files: ## The part of dist that compiles nothing. It takes in the archives that dist/ holds, of any ARCH
	$(check-variables)
	rm -rf $(DIST)/stage $(DIST)/SHA256SUMS && mkdir -p $(DIST)/stage
	cp deploy/crds/groups.yaml $(DIST)/group-crds.yaml
	cp deploy/crds/snapshots.yaml $(DIST)/crds.yaml
	$(KUBECTL) kustomize deploy/controller -o $(DIST)/stage/controller.yaml
	$(name-images) $(DIST)/stage/controller.yaml > $(DIST)/snapshot-controller.yaml
	$(KUBECTL) kustomize deploy/scheduler -o $(DIST)/stage/scheduler.yaml
	$(name-images) $(DIST)/stage/scheduler.yaml > $(DIST)/snapshot-scheduler.yaml
	$(name-images) deploy/components/drill/drill.yaml > $(DIST)/snapshot-drill.yaml
	$(name-images) deploy/examples/sidecar.yaml > $(DIST)/sidecar-example.yaml
	cp -R deploy/chart $(DIST)/stage/chart
	$(name-images) deploy/chart/values.yaml > $(DIST)/stage/chart/values.yaml
	$(HELM) package $(DIST)/stage/chart --destination $(DIST)
	rm -r $(DIST)/stage
	sed 's|@VERSION@|$(VERSION)|' deploy/krew/plugin.yaml > $(DIST)/volumesnapshot.yaml
	cd $(DIST) && for file in kubectl-volumesnapshot-$(VERSION)-linux-*.tar.gz; do \
		arch=$${file##*-}; \
		sed -e "s|@ARCH@|$${arch%%.*}|" -e "s|@URI@|$(RELEASE_URL)/$$file|" \
			-e "s|@SHA256@|$$(sha256sum $$file | cut -d' ' -f1)|" $(CURDIR)/deploy/krew/platform.yaml; \
	done >> volumesnapshot.yaml
	cd $(DIST) && sha256sum -- * > SHA256SUMS
