name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  environments:
    runs-on: ubuntu-latest
    outputs:
      names: ${{ steps.list.outputs.names }}
    steps:
      - uses: actions/checkout@v4
      - id: list
        run: echo "names=$(pipx run tox list -d --no-desc -q | jq -Rnc '[inputs]')" >> "$GITHUB_OUTPUT"

  tox:
    needs: environments
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        env: ${{ fromJSON(needs.environments.outputs.names) }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install tox
      - run: tox -e ${{ matrix.env }}
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: results-${{ matrix.env }}
          path: |
            reports/
            .stridewise/failures/
          include-hidden-files: true
          if-no-files-found: ignore

  installs:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: bash .ci/check-installs

  report:
    needs: tox
    if: always()
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          pattern: results-*
          merge-multiple: true
      - run: pip install .
      - run: stridewise report reports/*.json --report-html=report.html
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: report
          path: report.html
