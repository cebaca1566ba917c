"""The project's C++ rules: the standard ones, with the flags that the bitwise contract needs."""

load("@rules_cc//cc:cc_binary.bzl", "cc_binary")
load("@rules_cc//cc:cc_library.bzl", "cc_library")
load("@rules_cc//cc:cc_test.bzl", "cc_test")

# Here and not in .bazelrc, which a project that depends on tbe does not read. They follow the
# user's own flags, so -ffast-math there cannot change a result.
_COPTS = [
    "-fno-fast-math",
    "-ffp-contract=off",
    "-Wall",
    "-Wextra",
]

def tbe_library(name, copts = [], **kwargs):
    cc_library(name = name, copts = _COPTS + copts, linkstatic = True, **kwargs)

def tbe_binary(name, copts = [], **kwargs):
    cc_binary(name = name, copts = _COPTS + copts, **kwargs)

def tbe_test(name, copts = [], size = "small", **kwargs):
    cc_test(name = name, copts = _COPTS + copts, linkstatic = True, size = size, **kwargs)
