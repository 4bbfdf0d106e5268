name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  names:
    runs-on: ubuntu-24.04
    outputs:
      registry: ${{ steps.names.outputs.registry }}
      version: ${{ steps.names.outputs.version }}
      images: ${{ steps.names.outputs.images }}
    steps:
      - uses: actions/checkout@v4
      - id: names
        run: |
          version=${GITHUB_REF_NAME#v}
          if ! grep -qxF "version = \"$version\"" Cargo.toml; then
            echo "::error::The tag $GITHUB_REF_NAME is not the version in Cargo.toml."
            exit 1
          fi
          {
            echo "registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}"
            echo "version=$version"
            echo "images=$(sed -n 's/^FROM base AS //p' Dockerfile | xargs)"
          } >>"$GITHUB_OUTPUT"

  check:
    needs: names
    uses: ./.github/workflows/ci.yml

  build:
    needs: [names, check]
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
      REGISTRY: ${{ needs.names.outputs.registry }}
      VERSION: ${{ needs.names.outputs.version }}
      IMAGES: ${{ needs.names.outputs.images }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: make image archive ENGINE=docker IMAGE="$REGISTRY/snapshot-controller"
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Push this architecture's images
        run: |
          for image in $IMAGES; do
            docker tag "$REGISTRY/$image:$VERSION" "$REGISTRY/$image:$VERSION-$ARCH"
            docker push "$REGISTRY/$image:$VERSION-$ARCH"
          done
      - uses: actions/upload-artifact@v4
        with:
          name: plugins-${{ matrix.arch }}
          path: dist/*.tar.gz
          if-no-files-found: error

  publish:
    needs: [names, build]
    runs-on: ubuntu-24.04
    permissions:
      attestations: write
      contents: write
      id-token: write
      packages: write
    env:
      REGISTRY: ${{ needs.names.outputs.registry }}
      VERSION: ${{ needs.names.outputs.version }}
      IMAGES: ${{ needs.names.outputs.images }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: release
          create-args: kubernetes-client=1.34.3 kubernetes-helm=4.2.0 syft=1.44.0 cosign=3.0.4
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - uses: actions/download-artifact@v4
        with:
          pattern: plugins-*
          merge-multiple: true
          path: dist
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Join both architectures under one tag
        run: |
          for image in $IMAGES; do
            name=$REGISTRY/$image
            docker buildx imagetools create --tag "$name:$VERSION" "$name:$VERSION-amd64" "$name:$VERSION-arm64"
            digest=$(docker buildx imagetools inspect "$name:$VERSION" --format '{{json .Manifest}}' | jq -r .digest)
            echo "${digest#sha256:}  $name" >>dist/image-digests.txt
          done
      # A login shell, which has the programs installed above.
      - shell: bash -elo pipefail {0}
        run: |
          make sbom dist-files IMAGE="$REGISTRY/snapshot-controller" \
            RELEASE_URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
          helm push "dist/snapshot-controller-$VERSION.tgz" "oci://$REGISTRY/charts"
          chart=$REGISTRY/charts/snapshot-controller
          digest=$(docker buildx imagetools inspect "$chart:$VERSION" --raw | sha256sum | cut -d' ' -f1)
          echo "$digest  $chart" | cat dist/image-digests.txt - >published.txt
      - name: Sign the images and the chart
        shell: bash -el {0}
        run: |
          while read -r digest name; do
            cosign sign --yes "$name@sha256:$digest"
          done <published.txt
      - name: Attest the provenance of the files
        uses: actions/attest-build-provenance@v3
        with:
          subject-checksums: dist/SHA256SUMS
      - name: Attest the provenance of the images and the chart
        uses: actions/attest-build-provenance@v3
        with:
          subject-checksums: published.txt
      - run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
