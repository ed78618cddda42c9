"""No object of the library holds an instruction beyond the baseline, unless dispatch vouches for it.

Usage: test_wide_instructions.py OBJDUMP OBJECT...
"""

import functools
import re
import subprocess
import sys
import unittest

# For each extension: what its instructions look like, bytes first, and the sources in kernels/ that may use it.
EXTENSIONS = {
    "AVX2": (r"^(?:6[457] |[23]e )*c[45] ", r"(avx2|avxvnni|avx512|amx)/\w+"),
    "AVX-VNNI": (r"\{vex\} vpdp", r"avxvnni/\w+"),
    "AVX-512": (r"^(?:6[457] |[23]e )*62 |%k[0-7]", r"(avx512|amx)/\w+"),
    "AVX512-VNNI": (r"\tvpdp", r"avx512/\w+_vnni|amx/\w+"),
    "AVX512-BF16": (r"\tv\w*bf16", r"avx512/\w+_bf16|amx/\w+"),
    "AMX": (r"%tmm|\t(?:ldtilecfg|sttilecfg|tilerelease)", r"amx/\w+"),
    "dotprod": (r"\t[su]dot\t", r"neon/\w+_dotprod"),
    "i8mm": (r"\t(?:[su]mmla|usmmla|usdot|sudot)\t", r"neon/\w+_i8mm"),
    "bf16": (r"\tbf(?:mmla|dot|cvt\w*|mlal[bt])\t", r"neon/\w+_bf16"),
}


@functools.cache
def extensions_in(path):
    command = [OBJDUMP, "--disassemble", "--insn-width=16", path]
    listing = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    code = "\n".join(re.findall(r"^ *[0-9a-f]+:\t(.*)$", listing, re.M))
    return {name for name, (pattern, _) in EXTENSIONS.items() if re.search(pattern, code, re.M)}


def strays(path, place):
    """The extensions that an object uses and may not, if it were at `place`. A table.c runs on any CPU."""
    source = re.search(r"/kernels/(\w+/(?!table\.)\w+)\.\w+\.o$", place)
    return {name for name in extensions_in(path) if not (source and re.fullmatch(EXTENSIONS[name][1], source[1]))}


class WideInstructions(unittest.TestCase):
    def test_each_is_in_its_own_folder(self):
        self.assertEqual({path: strays(path, path) for path in OBJECTS if strays(path, path)}, {})

    def test_each_would_be_found_elsewhere(self):
        found = 0
        for name, (_, sources) in EXTENSIONS.items():
            own = [path for path in OBJECTS if re.search(rf"/kernels/({sources})\.\w+\.o$", path)]
            for place in ["/src/call.c.o", "/kernels/generic/rows.c.o", "/kernels/amx/table.c.o"] if own else []:
                with self.subTest(extension=name, place=place):
                    self.assertTrue(any(name in strays(path, place) for path in own))
                    found += 1
        self.assertGreater(found, 0)


if __name__ == "__main__":
    OBJDUMP, *OBJECTS = sys.argv[1:]
    unittest.main(argv=sys.argv[:1])
