version: 1
on:
  push: {branches: [main]}

jobs:
  xla:
    uses: ./build.yml
    with:
      base: localhost:5001/toolbox:1
      repository: localhost:5000/minixla

  test:
    needs: [xla]
    matrix:
      device:
        - {name: cpu}
        - {name: cuda, accelerator: {kind: cuda}}
        - {name: tpu, accelerator: {kind: tpu}}
      shard: [0, 1]
    image: ${{ needs.xla.outputs.image }}
    container: {user: builder}
    runs_on:
      accelerator: ${{ matrix.device.accelerator }}
    sources: []
    env:
      DEVICE: ${{ matrix.device.name }}
    run: cd /home/builder/xla && ./test.sh ${{ matrix.shard }} 2
