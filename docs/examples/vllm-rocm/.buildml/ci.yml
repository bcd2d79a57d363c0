version: 1
on:
  push: {branches: [main]}
  pull_request: {branches: [main]}

x-layer-cache: &layer-cache {ref: "localhost:5000/miniserve/cache", mode: max}

jobs:
  # Built once for each content of docker/base/. A changed pin recompiles that dependency alone.
  base:
    sources: [docker/base/]
    bake:
      files: [docker/docker-bake.hcl, docker/ci.hcl]
      targets: [base-and-dependencies]
      cache: *layer-cache

  build:
    needs: [base]
    sources: [docker/Dockerfile, csrc/, frontend/, miniserve/, packaging/, tests/]
    runs_on: {cpus: 2, memory: 2Gi}
    compile: true
    unkeyed: [TAG]
    bake:
      files: [docker/docker-bake.hcl, docker/ci.hcl]
      targets: [ci]
      vars:
        BASE_IMAGE: ${{ needs.base.image }}
        ROCM_ARCHS: gfx90a;gfx942
        TAG: ${{ git.branch == 'main' && 'main' || 'pr' }}-${{ git.commit }}
      cache: *layer-cache
    wheel: {max_size: 1Mi}

  test:
    needs: [{job: build, files: []}]
    image: ${{ needs.build.image }}
    runs_on: {accelerator: {kind: rocm, arch: [gfx90a, gfx942]}}
    sources: []
    run: python3 -m unittest discover /opt/tests

  stable:
    needs: [build, test]
    if: git.branch == 'main'
    mirror:
      from: ${{ needs.build.image }}
      to: ["localhost:5000/miniserve/test:stable"]
      only_if_tip: true
