name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  wheel:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - name: The tag is the project's version
        run: grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" pyproject.toml
      - run: make wheel
      - run: pipx run build --sdist --outdir dist
      - name: It traces in a container that has no compiler
        run: |
          docker build -t vramcast -f packaging/Dockerfile dist
          docker run --rm vramcast trace run yolov3 --bs 16
      - uses: actions/upload-artifact@v7
        with:
          name: dist
          path: dist/vramcast-*

  publish:
    needs: wheel
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: dist
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1
