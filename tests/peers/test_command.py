import os
import subprocess
import tempfile
import unittest
from pathlib import Path

COMMAND = Path(__file__).resolve().parents[2] / "scripts/compare"


class Command(unittest.TestCase):
    def compare(self, *arguments):
        with tempfile.TemporaryDirectory() as folder:
            environment = os.environ | {"INFEROP_PEERS": folder, "INFEROP_BUILD": folder}
            done = subprocess.run([COMMAND, *arguments], env=environment, capture_output=True, text=True)
            self.assertEqual(os.listdir(folder), [])
        return done

    def test_a_whole_name_selects_itself_and_others_are_patterns(self):
        listed = self.compare("--list", "route*v3.t5*", "linear.llama3-8b.m1", "rope").stdout.split()
        rope = ["rope.llama3-8b.t1", "rope.llama3-8b.t2048"]
        self.assertEqual(listed, [*rope, "linear.llama3-8b.m1", "route.deepseek-v3.t512"])

    def test_a_wrong_command_line_installs_nothing(self):
        for arguments, cause in [
            (["nothing"], 'no workload matches "nothing"'),
            (["--threads", "0"], '"0" is not a list of positive numbers'),
            (["--peers", "ggml,blas"], '"blas" is not "none" or one of pytorch'),
        ]:
            with self.subTest(arguments=arguments):
                done = self.compare(*arguments)
                self.assertEqual(done.returncode, 2)
                self.assertIn(cause, done.stderr.splitlines()[-1])
