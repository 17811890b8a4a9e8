# A template. Copy it to .github/workflows/, and set the repository variable STRIDECHECK_REPOSITORY to owner/name.
name: stridecheck

on:
  pull_request:
  schedule:
    - cron: "17 3 * * *"

permissions:
  contents: read

jobs:
  check:
    # Needs g++ 12, micromamba, the CUDA Toolkit, and the PyTorch under test as python3's.
    runs-on: [self-hosted, linux]
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: ${{ vars.STRIDECHECK_REPOSITORY }}
          path: stridecheck
      - name: Restore the failures of earlier runs
        uses: actions/cache/restore@v4
        with:
          path: stridecheck-out
          key: stridecheck-${{ matrix.shard }}-${{ github.run_id }}
          restore-keys: stridecheck-${{ matrix.shard }}-
      - name: Build and run
        # Make known.json once, with --accept known.json in place of --known.
        run: >
          stridecheck/ci/quickstart --subject nccl --known known.json --require-gpus 2
          --seed "$GITHUB_RUN_NUMBER" --shard "${{ matrix.shard }}/2" --time 600
          --out stridecheck-out --junit report.xml --html report.html
      - name: Keep the failures for the next run
        if: ${{ !cancelled() }}
        uses: actions/cache/save@v4
        with:
          path: stridecheck-out
          key: stridecheck-${{ matrix.shard }}-${{ github.run_id }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: stridecheck-${{ matrix.shard }}
          path: |
            report.xml
            report.html
            stridecheck-out
