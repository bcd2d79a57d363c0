import ctypes
import os
import unittest


class DevicesTest(unittest.TestCase):
    def test_the_runtime_was_built_for_this_device(self):
        devices = ctypes.CDLL("build/runtime.so").devices
        devices.restype = ctypes.c_char_p
        self.assertIn(os.environ["DEVICE"], devices().decode().split())
