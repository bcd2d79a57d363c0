"""Checks an installed wheel. With --require-gpu, having no GPU is a failure."""

import sys

from hip_saxpy import device_count, saxpy

print("hip_saxpy imported")
if device_count() > 0:
    result = saxpy(2, [1, 2, 3], [10, 20, 30])
    print(f"the kernel returned {result}")
    if result != [12, 24, 36]:
        sys.exit("that is wrong")
elif "--require-gpu" in sys.argv:
    sys.exit("no GPU is visible")
else:
    print("no GPU is visible, so the kernel was loaded but not run")
