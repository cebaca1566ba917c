"""Collects the licences of the libraries that the archive and the wheel contain."""

# Each key is the path of a licence in the archive's or the wheel's folder of licences.
LICENSES = {
    "libabseil/LICENSE": "@abseil-cpp//:LICENSE",
    "libcrc32c/LICENSE": "@crc32c//:LICENSE",
    "libhiredis/COPYING": "@hiredis//:COPYING",
    "libhwy/LICENSE": "@highway//:LICENSE",
    "liburing/LICENSE": "@liburing//:LICENSE",
    "nlohmann_json/LICENSE.MIT": "@nlohmann_json//:LICENSE.MIT",
    # An installed OpenSSL 3 has no copy of its licence. That is Apache 2.0, the same text as Abseil's.
    "openssl/LICENSE": "@abseil-cpp//:LICENSE",
}

def _impl(ctx):
    for path, label in LICENSES.items():
        ctx.file(path, ctx.read(Label(label)), executable = False, legacy_utf8 = False)
    ctx.file("BUILD", "exports_files(%r)\n" % LICENSES.keys())

# This is a repository rule because a BUILD file can name only the files that a library exports, and
# not all of these libraries export their licence.
bundled_licenses = repository_rule(implementation = _impl)
