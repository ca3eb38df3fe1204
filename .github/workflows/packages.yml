# Builds the native library on each platform, and packs all four into one Maven repository.
name: Packages

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  library:
    name: ${{ matrix.platform }}
    strategy:
      fail-fast: false
      matrix:
        # A library needs the glibc that it was built on, or a later one. These images have 2.28.
        include:
          - platform: linux-x86_64
            runner: ubuntu-24.04
            image: quay.io/pypa/manylinux_2_28_x86_64
          - platform: linux-aarch64
            runner: ubuntu-24.04-arm
            image: quay.io/pypa/manylinux_2_28_aarch64
          - platform: macos-x86_64
            runner: macos-15-intel
          - platform: macos-aarch64
            runner: macos-15
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.image }}
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
      - uses: dtolnay/rust-toolchain@stable
      - uses: arduino/setup-protoc@v3
        with:
          repo-token: ${{ github.token }}
      - uses: actions/setup-java@v4
        with:
          distribution: temurin
          java-version: "17"
      - run: ./dev dist
      - name: Build and verify an index
        run: |
          cp -R rust/core/tests/indexer/frozen/saved-build-v1.lance build/table.lance
          dist/bin/lance-indexer create build/table.lance trial --column x --type btree
          dist/bin/lance-indexer verify build/table.lance trial
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: build/native/io/lanceindexer/native/${{ matrix.platform }}
          if-no-files-found: error

  repository:
    needs: library
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: dtolnay/rust-toolchain@stable
      - uses: actions/setup-java@v4
        with:
          distribution: temurin
          java-version: "17"
      - uses: actions/download-artifact@v4
        with:
          pattern: "{linux,macos}-*"
          path: build/libraries
      - run: ./dev publish -PnativeLibraries=build/libraries -Prepository=build/repository
      - uses: actions/upload-artifact@v4
        with:
          name: maven-repository
          path: build/repository
          compression-level: 0
          if-no-files-found: error
