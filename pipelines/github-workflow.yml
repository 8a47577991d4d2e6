# Copy to .github/workflows/npu-gate.yml, and npu-gate.yaml to the root of your repository.
# A pull request is judged against the budgets and the latest release. A push to main also publishes.
name: npu-gate

on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch:
    inputs:
      first_release:
        description: Pass although nothing is published yet
        type: boolean
        default: false

permissions:
  contents: read

# One at a time on each branch, so that each release is compared with the one before it.
concurrency: npu-gate-${{ github.ref }}

env:
  MODEL: model.tflite
  REGISTRY: ${{ vars.NPU_GATE_REGISTRY }} # s3://bucket/prefix
  SOURCE: ${{ vars.NPU_GATE_SOURCE }} # git+https://…/npu-gate@TAG

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install
        run: pip install "npu-gate[s3] @ $SOURCE"
      - name: Gate
        env:
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          FIRST_RELEASE: ${{ inputs.first_release && '--allow-first-release' || '--no-allow-first-release' }}
        run: npu-gate run "$MODEL" --config npu-gate.yaml --out out --baseline "$REGISTRY" "$FIRST_RELEASE"
      - name: Summarise
        if: ${{ !cancelled() }}
        run: if [ -f out/summary.md ]; then cat out/summary.md >> "$GITHUB_STEP_SUMMARY"; fi
      - name: Keep the reports and junit.xml
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: npu-gate
          path: out
      - name: Publish
        if: ${{ github.ref == 'refs/heads/main' }}
        env:
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
        run: npu-gate publish out --to "$REGISTRY"
