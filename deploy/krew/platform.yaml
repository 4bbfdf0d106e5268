    - selector:
        matchLabels:
          os: linux
          arch: @ARCH@
      uri: @URI@
      sha256: "@SHA256@"
      bin: kubectl-volumesnapshot
