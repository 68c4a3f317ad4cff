# Copy to .github/workflows/. A hang shows on the run's summary page, and its files become an artifact.
name: distributed tests
on: [push, pull_request]

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30 # above stacktree's own limit, or the runner ends the job first
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # Set the repository variable STACKTREE_SOURCE to a path, or to git+https://HOST/PATH/stacktree.git
      - run: pip install -r requirements.txt "${{ vars.STACKTREE_SOURCE }}"
      - run: stacktree run --timeout 20m --stall 3m -o hang-report -- torchrun --standalone --nproc-per-node 2 train.py
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: hang-report
          path: hang-report
          if-no-files-found: ignore
