"""Each way of getting inferop into a C or C++ program, tried in an empty folder outside the checkout.

INFEROP_BUILD is a finished build of the shared library. The programs are the first samples of README.md and
docs/linking.md, and the commands are those that docs/linking.md gives.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests/docs"))
from samples import samples_of  # noqa: E402

BUILD = Path(os.environ["INFEROP_BUILD"]).resolve()
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("IOP_", "LD_LIBRARY_PATH"))}


def run(*command, cwd=None, check=True, **variables):
    environment = ENVIRONMENT | {name: str(value) for name, value in variables.items()}
    result = subprocess.run(command, cwd=cwd, env=environment, text=True, capture_output=True)
    if check and result.returncode:
        raise AssertionError(f"{' '.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def sample(page, language, containing=""):
    return next(s.text for s in samples_of(ROOT / page) if s.language == language and containing in s.text)


def scratch_folder(add_cleanup):
    folder = Path(tempfile.mkdtemp(prefix="inferop-packages-"))
    add_cleanup(shutil.rmtree, folder)
    return folder


class Route(unittest.TestCase):
    def setUp(self):
        self.folder = scratch_folder(self.addCleanup)
        (self.folder / "attention.c").write_text(sample("README.md", "c"))
        (self.folder / "attention.cpp").write_text(sample("docs/linking.md", "cpp"))

    def assert_attends(self, program, library):
        """`library` is the folder from which it must load inferop, or None if it holds its own."""
        self.assertEqual(run(self.folder / program), "2 3\n")
        loaded = re.search(r"libinferop\.so\.0 => (.*) \(", run("ldd", self.folder / program))
        self.assertEqual(Path(loaded[1]).resolve().parent if loaded else None, library)

    def build_with_cmake(self, getting_it, *options, **variables):
        lines = ["cmake_minimum_required(VERSION 3.22)", "project(engine LANGUAGES C CXX)"]
        lines += ["add_executable(engine attention.c)", getting_it]
        for name, source, library in [
            ("engine_cpp", "attention.cpp", "inferop"),
            ("static_c", "attention.c", "inferop_static"),
            ("static_cpp", "attention.cpp", "inferop_static"),
        ]:
            lines += [f"add_executable({name} {source})", f"target_link_libraries({name} PRIVATE inferop::{library})"]
        (self.folder / "CMakeLists.txt").write_text("\n".join(lines))
        run("cmake", "-G", "Ninja", "-S", ".", "-B", "build", *options, cwd=self.folder, **variables)
        run("cmake", "--build", "build", cwd=self.folder)

    def assert_cmake_programs_attend(self, library):
        for program, loads in [("engine", library), ("engine_cpp", library), ("static_c", None), ("static_cpp", None)]:
            self.assert_attends(f"build/{program}", loads)

    def check_find_package(self, library, *options, **variables):
        self.build_with_cmake(sample("docs/linking.md", "cmake", "find_package"), *options, **variables)
        self.assert_cmake_programs_attend(library)

    def check_pkg_config(self, library, **variables):
        run("bash", "-ec", sample("docs/linking.md", "sh", "pkg-config"), cwd=self.folder, **variables)
        for program, loads in [("attention", library), ("attention-cpp", library), ("attention-static", None)]:
            self.assert_attends(program, loads)


def package(generator, pattern, folder):
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", generator, "-B", folder)
    (made,) = folder.glob(pattern)
    return made


class Tarball(Route):
    prefix: Path

    @classmethod
    def setUpClass(cls):
        folder = scratch_folder(cls.addClassCleanup)
        tarball = package("TGZ", "*.tar.gz", folder)
        shutil.rmtree(folder / "_CPack_Packages")
        run("tar", "-xf", tarball, cwd=folder)
        cls.prefix = (folder / tarball.name.removesuffix(".tar.gz")).rename(folder / "moved")

    def test_find_package_with_clang(self):
        self.check_find_package(self.prefix / "lib", f"-DCMAKE_PREFIX_PATH={self.prefix}", CC="clang", CXX="clang++")

    def test_pkg_config(self):
        self.check_pkg_config(self.prefix / "lib", PKG_CONFIG_PATH=self.prefix / "lib/pkgconfig")

    def test_the_commands_run_and_find_plugins_beside_the_library(self):
        built, installed = ({path.name for path in top.glob("lib/lib*-*.so")} for top in (BUILD, self.prefix))
        self.assertEqual(installed, built)
        self.assertIn(f"=> {self.prefix}/", run("ldd", self.prefix / "bin/iop-generate"))
        shutil.copy(BUILD / "tests/tools/plugins/libinferop-complete.so", self.prefix / "lib")
        self.addCleanup(os.remove, self.prefix / "lib/libinferop-complete.so")
        self.assertIn("pretend device", run(self.prefix / "bin/inferop", "info", "--backend", "complete", cwd="/"))

    def test_cmake_installs_the_same_files(self):
        run("cmake", "--install", BUILD, "--prefix", self.folder / "installed")
        installed, unpacked = (
            {p.relative_to(top) for p in top.rglob("*")} for top in (self.folder / "installed", self.prefix)
        )
        self.assertEqual(installed, unpacked)

    def test_nothing_refers_to_the_checkout(self):
        for path in [*self.prefix.glob("lib/cmake/*/*"), *self.prefix.glob("lib/pkgconfig/*")]:
            self.assertNotIn(str(ROOT), path.read_text())
        for path in [*self.prefix.glob("bin/*"), *self.prefix.glob("lib/*.so")]:
            self.assertNotIn(str(ROOT), "".join(re.findall("R(?:UN)?PATH.*", run("readelf", "-d", path))))

    def test_soname_and_symbols(self):
        shared = self.prefix / "lib/libinferop.so"
        self.assertIn("soname: [libinferop.so.0]", run("readelf", "-d", shared))
        exported = re.findall(r" [B-Z] (\S+)", run("nm", "-D", "--defined-only", shared))
        self.assertIn("iop_attention", [name.split("@")[0] for name in exported])
        self.assertEqual([name for name in exported if not re.fullmatch(r"iop_\w+@@INFEROP_[\d.]+", name)], [])
        archived = re.findall(r" [B-Z] (\S+)", run("nm", "-g", "--defined-only", shared.with_suffix(".a")))
        self.assertEqual([name for name in archived if not name.startswith("iop_")], [])


class Deb(Route):
    deb: Path

    @classmethod
    def setUpClass(cls):
        cls.deb = package("DEB", "*.deb", scratch_folder(cls.addClassCleanup))

    def test_it_depends_on_no_plugins_vendor(self):
        depends = {entry.split()[0] for entry in run("dpkg-deb", "--field", self.deb, "Depends").split(",")}
        self.assertEqual(
            {re.sub(r"[-\d]+$", "", name) for name in depends}, {"libc", "libcjson", "libgomp", "libhwloc"}
        )

    def test_installed(self):
        if os.geteuid() != 0 or run("dpkg-query", "-W", "-f", "${Version}", "inferop", check=False):
            self.skipTest("this needs root, and a machine that has no inferop package")
        self.addCleanup(run, "dpkg", "--purge", "inferop")
        run("dpkg", "--install", self.deb)
        self.assertRegex(run("/usr/bin/inferop", "--version"), r"^inferop \d")
        self.check_find_package(Path("/usr/lib"))
        self.check_pkg_config(Path("/usr/lib"))


class Fetched(Route):
    def repository(self):
        """The working tree as it stands, committed or not, in a repository of its own."""
        folder = self.folder / "inferop.git"
        run("git", "init", "--quiet", "--bare", "--initial-branch=main", folder)
        git = ["git", f"--git-dir={folder}", f"--work-tree={ROOT}", "-c", "user.name=test", "-c", "user.email=test"]
        run(*git, "add", "--all", "--", ".", ":!tests/conformance", cwd=ROOT)
        run(*git, "commit", "--quiet", "--no-gpg-sign", "--message", "The tree under test", cwd=ROOT)
        return folder.as_uri()

    def test_fetch_content(self):
        options = ["-DCMAKE_BUILD_TYPE=Debug", "-DCMAKE_C_FLAGS_DEBUG=-O0", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"]
        if not os.environ.get("INFEROP_ALL_KERNELS"):
            options += ["-DINFEROP_KERNEL_FOLDERS=generic"]  # the others take minutes to compile
        getting_it = sample("docs/linking.md", "cmake", "FetchContent")
        self.build_with_cmake(getting_it, f"-DINFEROP_URL={self.repository()}", *options)
        self.assert_cmake_programs_attend(self.folder / "build/_deps/inferop-build/lib")

        commands = json.loads((self.folder / "build/compile_commands.json").read_text())
        self.assertEqual([c["file"] for c in commands if re.search("/(tests|bench|examples)/", c["file"])], [])
        own = [c["command"].split() for c in commands if c["file"] == str(self.folder / "attention.c")]
        self.assertEqual({word for words in own for word in words if re.match("-[^Ico]", word)}, {"-O0"})
        run("cmake", "--install", "build", "--prefix", "installed", cwd=self.folder)
        self.assertFalse((self.folder / "installed").exists())


if __name__ == "__main__":
    unittest.main()
