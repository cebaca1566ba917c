"""Declares the repositories that tbe needs, for both Bzlmod and WORKSPACE."""

load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")
load("@bazel_tools//tools/build_defs/repo:utils.bzl", "maybe")
load(":cuda_configure.bzl", "cuda_configure")
load(":licenses.bzl", "bundled_licenses")
load(":openssl.bzl", "openssl_configure")

def _declare_archives():
    """Declares what does not come from the registry. Bazel fetches each only if a target needs it."""

    # The registry has only crc32c 1.1.0, whose BUILD file Bazel 9 refuses.
    maybe(
        http_archive,
        name = "crc32c",
        build_file = Label("//tools:crc32c.BUILD"),
        integrity = "sha256-rAeEBRMHK3/OvaboIQaKoEiJAY8k4Q5GGBBo+yFNflY=",
        strip_prefix = "crc32c-1.1.2",
        url = "https://github.com/google/crc32c/archive/refs/tags/1.1.2.tar.gz",
    )

    # Only //:valkey needs hiredis. The registry's module would add BoringSSL, GLib and others to the
    # version resolution of every project that depends on tbe.
    maybe(
        http_archive,
        name = "hiredis",
        build_file = Label("//tools:hiredis.BUILD"),
        sha256 = "25cee4500f359cf5cad3b51ed62059aadfc0939b05150c1f19c7e2829123631c",
        strip_prefix = "hiredis-1.3.0",
        url = "https://github.com/redis/hiredis/archive/refs/tags/v1.3.0.tar.gz",
    )
    maybe(openssl_configure, name = "openssl")
    maybe(bundled_licenses, name = "tbe_licenses")

archives = module_extension(
    implementation = lambda _: _declare_archives(),
    doc = "Gives MODULE.bazel the repositories that are not modules of the registry.",
)

def tbe_dependencies():
    """Finds the CUDA Toolkit, and declares the libraries that a WORKSPACE has not declared.

    Abseil is left to the project, and so are the rules_cc, bazel_skylib and platforms that it needs.
    """
    _declare_archives()
    maybe(cuda_configure, name = "tbe_cuda")
    maybe(
        http_archive,
        name = "highway",
        integrity = "sha256-NvZyq0jds8hVXp6J4W/kAM19FsbrRVoaPQwUamOrq9w=",
        strip_prefix = "highway-1.4.0",
        url = "https://github.com/google/highway/releases/download/1.4.0/highway-1.4.0.tar.gz",
    )
    maybe(
        http_archive,
        name = "liburing",
        build_file = Label("//tools:liburing.BUILD"),
        integrity = "sha256-X4CWQQiYHGrZecc18LSHfV9JkUwqBi+OiCgvJr9h3gw=",
        strip_prefix = "liburing-liburing-2.14",
        url = "https://github.com/axboe/liburing/archive/refs/tags/liburing-2.14.tar.gz",
    )
    maybe(
        http_archive,
        name = "nlohmann_json",
        build_file = Label("//tools:nlohmann_json.BUILD"),
        integrity = "sha256-uMsO8t1/V/GJM5l8mTS7H6liWU9wHNWo08LIBUFVk3I=",
        url = "https://github.com/nlohmann/json/releases/download/v3.12.0/include.zip",
    )
