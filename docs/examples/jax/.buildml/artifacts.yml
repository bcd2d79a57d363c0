# Builds one artifact. Run it by hand, or call it and read the `location` that it returns.
# A caller that turns `upload` off needs it with `optional: true`, since a job is then skipped.
version: 1
params:
  arch: {type: choice, options: [x86_64, aarch64], default: x86_64}
  artifact:
    type: choice
    options: [minijax, minijaxlib, minijax_cuda_plugin, minijax_cuda_pjrt]
    default: minijaxlib
  python: {type: choice, options: [3.10, 3.11, 3.12, 3.13], default: 3.12}
  latest_xla: {type: boolean, default: false, description: Use the compiler's main and not its pin}
  upload: {type: boolean, default: true}
  bucket: {default: "file:///srv/wheels/manual", description: Run and attempt are added to it}

jobs:
  build:
    image: localhost/minijax-builder-${{ params.arch }}:1
    runs_on: {arch: "${{ params.arch }}"}
    sources: [build.sh, csrc/, minijax/, third_party/]
    checkouts:
      xla: {repo: minixla-compiler, ref: main, if: "${{ params.latest_xla }}"}
    env:
      PYTHON: ${{ params.python }}
      XLA: third_party/xla
    compile: true
    steps:
      - name: Use the compiler's main
        if: params.latest_xla
        run: echo XLA=xla >> "$BUILDML_ENV"
      - name: Build ${{ params.artifact }}
        run: ./build.sh ${{ params.artifact }}
    outputs: ["dist/*.whl"]
    wheel: true

  upload:
    needs: [build]
    if: params.upload
    publish:
      bucket: ${{ params.bucket }}/${{ run.number }}/${{ run.attempt }}

returns:
  location: ${{ needs.upload.outputs.destination }}
