#!/bin/sh
# Runs shard $1 of $2, counting from 0.
set -eu

index=0
for file in tests/test_*.py; do
  if [ $((index % $2)) -eq "$1" ]; then python3 -m unittest --verbose "$file"; fi
  index=$((index + 1))
done
