# Four images, each one static binary on scratch. Choose with --target; `make image` builds all.

# Runs on the builder's own architecture and cross-compiles, which is far quicker than emulation.
FROM --platform=$BUILDPLATFORM docker.io/library/rust:1.95-bookworm AS build
ARG TARGETARCH
WORKDIR /src
COPY . .
RUN set -eu; \
    case "$TARGETARCH" in \
      amd64) cpu=x86_64 ;; \
      arm64) cpu=aarch64 ;; \
      *) echo "no build for $TARGETARCH: use amd64 or arm64" >&2; exit 1 ;; \
    esac; \
    if [ "$cpu" != "$(uname -m)" ]; then \
      apt-get update; \
      apt-get install -y --no-install-recommends "crossbuild-essential-$TARGETARCH"; \
    fi; \
    target="$cpu-unknown-linux-gnu"; \
    rustup target add "$target"; \
    cargo install --locked cargo-auditable@0.7.7; \
    RUSTFLAGS="-C target-feature=+crt-static -C linker=$cpu-linux-gnu-gcc" \
      cargo auditable build --release --locked --target "$target" \
        --bin snapshot-controller --bin csi-snapshotter --bin snapshot-scheduler --bin kubectl-volumesnapshot; \
    mv "target/$target/release" /release

# `--build-context binaries=DIR` puts a folder in place of this stage. Then nothing is pulled or compiled.
FROM scratch AS binaries
COPY --from=build /release/snapshot-controller /release/csi-snapshotter /release/snapshot-scheduler \
     /release/kubectl-volumesnapshot /

FROM scratch AS base
ARG VERSION
ARG REVISION
LABEL org.opencontainers.image.version=$VERSION \
      org.opencontainers.image.revision=$REVISION \
      org.opencontainers.image.licenses=Apache-2.0
COPY LICENSE /

# Root, because most drivers leave their socket to root alone. It runs under any uid that can open the socket.
FROM base AS csi-snapshotter
LABEL org.opencontainers.image.title=csi-snapshotter \
      org.opencontainers.image.description="The sidecar that takes and deletes snapshots through a CSI driver"
COPY --from=binaries /csi-snapshotter /
USER 0:0
ENTRYPOINT ["/csi-snapshotter"]

FROM base AS snapshot-scheduler
LABEL org.opencontainers.image.title=snapshot-scheduler \
      org.opencontainers.image.description="Takes volume snapshots on a schedule, and applies retention to them"
COPY --from=binaries /snapshot-scheduler /
USER 65532:65532
ENTRYPOINT ["/snapshot-scheduler"]

FROM base AS kubectl-volumesnapshot
LABEL org.opencontainers.image.title=kubectl-volumesnapshot \
      org.opencontainers.image.description="The kubectl plugin, for drills that prove that snapshots restore"
COPY --from=binaries /kubectl-volumesnapshot /
USER 65532:65532
ENTRYPOINT ["/kubectl-volumesnapshot"]

FROM base AS snapshot-controller
LABEL org.opencontainers.image.title=snapshot-controller \
      org.opencontainers.image.description="A Kubernetes CSI snapshot controller"
COPY --from=binaries /snapshot-controller /
USER 65532:65532
ENTRYPOINT ["/snapshot-controller"]
