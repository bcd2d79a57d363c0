# Builds in a container, pushes that container, and returns it by digest.
version: 1
params:
  base: {description: The image to build in}
  repository: {description: Where that image is mirrored and the built one goes}
  cuda: {type: boolean, default: true}

jobs:
  mirror:
    mirror:
      from: ${{ params.base }}
      to: ["${{ params.repository }}:base"]

  build:
    needs: [mirror]
    image: ${{ needs.mirror.image }}
    container: {privileged: true, user: builder, workdir: /home/builder/xla}
    runs_on: {cpus: 2, memory: 2Gi}
    timeout: 240m
    secrets: [{name: SERVICE_KEY, file: /run/service-key.json}]
    compile: true
    steps:
      - name: Prepare the environment
        run: echo "WITH_CUDA=${{ params.cuda && 1 || 0 }}" >> "$BUILDML_ENV"
      - name: Build
        run: ./build.sh
    # The image has the workspace, and not the key.
    commit_image:
      tags: ["${{ params.repository }}:built-${{ git.commit }}"]
      workspace: true

returns:
  image: ${{ needs.build.image }}
