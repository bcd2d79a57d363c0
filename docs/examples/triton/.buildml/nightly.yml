version: 1
on:
  schedule:
    - {cron: "0 8 * * *", skip_unchanged: true}

jobs:
  # The script starts a container for each wheel, as cibuildwheel does. They end with the job.
  wheels:
    engine: true
    runs_on: {cpus: 8, memory: 4Gi, labels: [kind=cpu]}
    parallelism: {memory_per_job: 1Gi}   # MAX_JOBS is 4: memory runs out before the CPUs do.
    timeout: 60m
    env:
      BUILD_IMAGE: localhost/buildml-toolbox:latest
      PYTHONS: cp311 cp312
      VERSION: 3.0.0.dev${{ date('%Y%m%d%H%M%S', git.commit_time) }}
    run: ci/build-wheels.sh
    outputs: ["wheelhouse/*.whl"]
    wheel: true

  # A script and not `publish`, because this feed takes only tokens that are made on the spot.
  upload:
    needs: [wheels]
    runs_on: {labels: [kind=cpu]}
    sources: []
    env:
      FEED: http://localhost:8080
    steps:
      - name: Log in
        id: login
        env:
          CLIENT_SECRET: ${{ secrets.CLIENT_SECRET }}
        run: |
          token=$(printf %s "$CLIENT_SECRET" | curl -fsS --data-binary @- "$FEED/login")
          echo "::add-mask::$token"
          echo "token=$token" >> "$BUILDML_OUTPUT"
      - name: Upload
        env:
          TWINE_USERNAME: nightly
          TWINE_PASSWORD: ${{ steps.login.outputs.token }}
        run: |
          twine upload --non-interactive --disable-progress-bar --verbose \
            --repository-url "$FEED/upload" "$BUILDML_INPUTS"/wheels/wheelhouse/*.whl
      - name: Log out
        if: always() && steps.login.outcome == 'success'
        run: printf %s "${{ steps.login.outputs.token }}" | curl -fsS --data-binary @- "$FEED/logout"
