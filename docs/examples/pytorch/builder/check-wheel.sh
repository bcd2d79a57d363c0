#!/bin/bash
# Unpacks the wheel $1 and uses it. This folder is a repository of its own.
set -euo pipefail

python3 -m wheel unpack --dest site "$1"
if [[ $ARCH != "$(uname -m)" ]]; then
  echo "not imported: this host only declares that it is $ARCH"
  exit
fi
cd site/*
python3 -c 'import minitorch; assert minitorch.dot([1, 2], [3, 4]) == 11; print("imported")'
