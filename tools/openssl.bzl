"""Gives the cluster's client an OpenSSL, as the target @openssl//:ssl.

By default that is the system's. If TBE_OPENSSL names the folder of an installed OpenSSL 3, it is that
one, and the archive and the wheel then carry a private copy of it. tools/bazel names its own that way.
"""

_BUILD = """load("@rules_cc//cc:cc_library.bzl", "cc_library")
cc_library(name = "ssl", %s, visibility = ["//visibility:public"])
"""

_SYSTEM = 'linkopts = ["-lssl", "-lcrypto"]'

# The files are named by their SONAMEs, which the loader asks for.
_LIBRARIES = ["libssl.so.3", "libcrypto.so.3"]

_PRIVATE = """srcs = %r, hdrs = glob(["include/openssl/*.h"]), includes = ["include"],
    defines = ["TBE_PRIVATE_OPENSSL"]""" % _LIBRARIES

def _find(ctx, prefix, *paths):
    for path in paths:
        if ctx.path(prefix + "/" + path).exists:
            return prefix + "/" + path
    fail("TBE_OPENSSL names %s, which has no %s. " % (prefix, paths[0]) +
         "Name the folder of an installed OpenSSL 3, or unset it to use the system's.")

def _impl(ctx):
    prefix = ctx.os.environ.get("TBE_OPENSSL")
    if prefix:
        ctx.symlink(_find(ctx, prefix, "include/openssl"), "include/openssl")
        for library in _LIBRARIES:
            ctx.symlink(_find(ctx, prefix, "lib/" + library, "lib64/" + library), library)
    ctx.file("BUILD", _BUILD % (_PRIVATE if prefix else _SYSTEM))

openssl_configure = repository_rule(implementation = _impl, environ = ["TBE_OPENSSL"], local = True)
