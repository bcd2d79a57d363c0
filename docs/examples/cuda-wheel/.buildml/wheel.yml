# 'deploy/make-image cuda' makes the image. With '-p gpu=true' a third job runs the kernel.
version: 1
name: cuda-wheel
params:
  gpu: {type: boolean, default: false}

jobs:
  build:
    image: localhost/buildml-cuda:latest
    runs_on: {cpus: 1, memory: 1Gi}
    sources: [csrc/, src/, setup.py, pyproject.toml]
    env: {GPU_ARCHS: "sm_80;sm_90"}
    compile: true
    run: python3 -m pip wheel --no-index --no-build-isolation --wheel-dir dist .
    outputs: ["dist/*.whl"]
    wheel: {gpu_archs: "sm_80;sm_90", max_size: 20Mi}
    timeout: 15m

  test:
    needs: [build]
    image: localhost/buildml-cuda:latest
    sources: []
    run: |
      python3 -m pip install --no-index --target site "$BUILDML_INPUTS"/build/dist/*.whl
      PYTHONPATH=site python3 -m cuda_saxpy
    timeout: 5m

  kernel:
    if: params.gpu
    needs: [build]
    image: localhost/buildml-cuda:latest
    runs_on: {accelerator: {kind: cuda}}
    sources: []
    run: |
      python3 -m pip install --no-index --target site "$BUILDML_INPUTS"/build/dist/*.whl
      PYTHONPATH=site python3 -m cuda_saxpy --require-gpu
    timeout: 5m
