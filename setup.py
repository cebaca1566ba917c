"""Builds the library and the command with Bazel, and the extension module against that library.

TBE_CUDA=0 leaves CUDA out and TBE_CUDA=1 requires it. TBE_CUDA_ARCHS names the GPUs to compile for,
which by default are those of a release. TBE_BAZEL_FLAGS adds flags to `bazel build`.
"""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

# tools/bazel installs this compiler where conda is present.
PINNED_COMPILER = Path(".deps/compiler/bin/gcc").absolute()

# These are the newest symbol versions that a wheel with the tag may need.
MANYLINUX = "manylinux_2_28_x86_64"
MANYLINUX_LIMITS = {"GLIBC": (2, 28), "GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11), "GCC": (7, 0, 0)}


class BuildWithBazel(build_ext):  # type: ignore[misc]
    def build_extension(self, extension: Extension) -> None:
        bundle = Path(self.get_ext_fullpath(extension.name)).parent / "_bundle"
        # pip's checkout is temporary, so no server, output or link may outlive the build.
        with TemporaryDirectory() as work:
            subprocess.run(
                [
                    *("tools/bazel", "--batch", f"--output_base={work}/base", "build"),
                    f"--symlink_prefix={work}/",
                    *shlex.split(os.environ.get("TBE_BAZEL_FLAGS", "")),
                    *("//capi:libtbe_valkey.so", "//cli:tbe", "//packaging:all_licenses"),
                    "//operators:libtbe_torch.so",
                ],
                env={"TBE_CUDA_ARCHS": "all", **os.environ},
                check=True,
            )
            built = [f"{work}/bin/capi/libtbe_valkey.so", f"{work}/bin/cli/tbe"]
            subprocess.run(["tools/bundle.sh", bundle, *built], check=True)
            # The operators keep the RPATH that they were built with.
            shutil.copyfile(f"{work}/bin/operators/libtbe_torch.so", bundle / "libtbe_torch.so")
            # Bazel's outputs are read-only, and the copies should not be.
            licenses = f"{work}/bin/packaging/licenses"
            shutil.copytree(licenses, bundle / "licenses", copy_function=shutil.copyfile)
        bundled = [bundle / name for name in ("tbe-libs", "libtbe_valkey.so", "tbe")]
        subprocess.run(["tools/isolate.sh", *bundled], check=True)
        extension.extra_objects = [str(bundle / "libtbe_valkey.so")]
        if PINNED_COMPILER.exists():
            # Debian's Python.h includes a file under /usr/include, which this compiler leaves out.
            flags = ["-O2", "-DNDEBUG", "-fPIC", "-idirafter", "/usr/include"]
            self.compiler.compiler_so = [str(PINNED_COMPILER), *flags]
            self.compiler.linker_so = [str(PINNED_COMPILER), "-shared"]
        # Some Pythons add their own folder, which the wheel would then search on every machine.
        self.compiler.linker_so = [arg for arg in self.compiler.linker_so if "-rpath" not in arg]
        super().build_extension(extension)

    def copy_extensions_to_source(self) -> None:  # for `pip install -e`
        super().copy_extensions_to_source()
        self.copy_tree(f"{self.build_lib}/tbe/_bundle", "python/tbe/_bundle")


def fits_manylinux(folder: Path) -> bool:
    """Tells whether the folder's binaries need glibc, and nothing that manylinux may lack."""
    files = [file for file in folder.rglob("*") if file.is_file()]
    binaries = [file for file in files if file.read_bytes().startswith(b"\x7fELF")]
    headers = subprocess.check_output(["objdump", "-p", *binaries], text=True) if binaries else ""
    if re.search(r"NEEDED +libssl\.so", headers):  # A bundled OpenSSL has another name.
        return False
    needs = re.findall(rf"^ +0x\w+ 0x\w+ \d+ ({'|'.join(MANYLINUX_LIMITS)})_(\S+)$", headers, re.M)
    return any(library == "GLIBC" for library, _ in needs) and all(
        version[0].isdigit() and tuple(map(int, version.split("."))) <= MANYLINUX_LIMITS[library]
        for library, version in needs
    )


class WheelWithTrueTag(bdist_wheel):  # type: ignore[misc]
    """Tags the wheel manylinux if what was built deserves it, whichever compiler built it."""

    def get_tag(self) -> tuple[str, str, str]:
        python, abi, platform = super().get_tag()
        if platform == "linux_x86_64" and fits_manylinux(Path(self.bdist_dir)):
            platform = MANYLINUX
        return python, abi, platform


native = Extension(
    "tbe._native",
    sources=sorted(map(str, Path("python/native").glob("*.c"))),
    include_dirs=["."],
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    extra_compile_args=["-std=c11", "-Wall", "-Wextra", "-fvisibility=hidden", "-g0"],
    # This makes an RPATH and not a RUNPATH, for the reason that tools/isolate.sh gives.
    extra_link_args=["-Wl,--disable-new-dtags,-rpath,$ORIGIN/_bundle"],
    py_limited_api=True,
)

# The version of a release is written only in MODULE.bazel.
(version,) = re.findall(r'^ *version = "(.*)",$', Path("MODULE.bazel").read_text(), re.M)

# A fresh folder, since setuptools would pack whatever an earlier build left in it.
with TemporaryDirectory() as build:
    setup(
        version=version,
        ext_modules=[native],
        cmdclass={"build_ext": BuildWithBazel, "bdist_wheel": WheelWithTrueTag},
        options={"build": {"build_base": build}, "bdist_wheel": {"py_limited_api": "cp311"}},
    )
