version: 1
on:
  push: {branches: [main]}
params:
  latest_xla: {type: boolean, default: false}

jobs:
  artifacts:
    matrix:
      artifact: [minijax, minijaxlib]
    uses: ./artifacts.yml
    with:
      artifact: ${{ matrix.artifact }}
      python: 3.11
      latest_xla: ${{ params.latest_xla }}
      bucket: file:///srv/wheels/continuous

  # It installs from the bucket, as a system outside buildml would, and so runs on a host.
  test:
    needs: [{job: artifacts, files: []}]
    sources: []
    env:
      LOCATION: ${{ needs.artifacts.outputs.location }}
    run: |
      /usr/bin/python3 -m pip install --no-index --find-links "$LOCATION" --target site minijax minijaxlib
      cd site && /usr/bin/python3 -c 'import minijax; print("XLA revision", minijax.xla_revision())'
