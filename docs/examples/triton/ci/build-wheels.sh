#!/bin/sh
# Builds a wheel for each of PYTHONS, each in a container of its own.
set -eu

for python in $PYTHONS; do
  "$BUILDML_ENGINE" run --rm --network=none --volume "$PWD:/project" --workdir /project \
    --env MAX_JOBS --env VERSION "$BUILD_IMAGE" ci/build-one.sh "$python"
done
