"""The manual's links, and the API reference."""

import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from samples import FENCED, PAGES, ROOT


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each as a path and an anchor, without those that leave the repository."""
    found = re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


class Pages(unittest.TestCase):
    def test_links_lead_somewhere(self):
        for page in PAGES:
            for target, anchor in links(page):
                with self.subTest(page=page.name, link=f"{target.name}#{anchor}"):
                    self.assertTrue(target.exists() and (not anchor or anchor in anchors(target)))

    def test_the_readme_lists_every_page(self):
        self.assertEqual(set(PAGES[1:]) - {target for target, _ in links(PAGES[0])}, set())

    @unittest.skipUnless(shutil.which("doxygen"), "doxygen is not installed")
    def test_the_reference_has_everything_that_the_headers_declare(self):
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([ROOT / "scripts/docs", folder], check=True)
            listed = {name.text for name in ElementTree.parse(Path(folder, "xml/index.xml")).iter("name")}
            attention = Path(folder, "html/structiop__attention__args.html").read_text(encoding="utf-8")
        headers = "".join(header.read_text() for header in ROOT.glob("include/inferop/*.h"))
        declared = re.findall(r"^IOP_API [^(;]*?(\w+)\(|^} (\w+);", headers, re.MULTILINE)
        self.assertGreater(len(declared), 100)
        self.assertEqual({function or struct for function, struct in declared} - listed, set())
        self.assertIn("j &gt; i - sliding_window: the count includes the token itself", attention)


if __name__ == "__main__":
    unittest.main()
