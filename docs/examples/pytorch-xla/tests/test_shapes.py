import ctypes
import unittest


class ShapesTest(unittest.TestCase):
    def test_sizes_grow_to_whole_tiles(self):
        pad = ctypes.CDLL("build/runtime.so").pad_to_tile
        self.assertEqual([pad(size, 128) for size in (1, 128, 129)], [128, 128, 256])
