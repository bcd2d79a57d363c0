import unittest

import miniserve


class MiniserveTest(unittest.TestCase):
    def test_the_best_token_is_next(self):
        self.assertEqual(miniserve.next_token([0.1, 0.7, 0.2]), 1)

    def test_a_part_of_a_page_takes_a_page(self):
        self.assertEqual([miniserve.pages(tokens) for tokens in (0, 16, 17)], [0, 1, 2])
