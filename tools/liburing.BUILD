load("@rules_cc//cc:cc_library.bzl", "cc_library")

_CONFIGURED = [
    "config-host.h",
    "src/include/liburing/compat.h",
    "src/include/liburing/io_uring_version.h",
]

# The library's script writes these headers into the folder that it runs in, so it runs in a copy.
genrule(
    name = "configured",
    srcs = [
        "Makefile.common",
        "configure",
        "liburing.spec",
    ],
    outs = _CONFIGURED,
    cmd = """
        work=$$(mktemp -d)
        mkdir -p "$$work/src/include/liburing"
        cp $(SRCS) "$$work"
        compiler=$$(realpath -s "$$(command -v $(CC))")
        (cd "$$work" && sh ./configure --use-libc --cc="$$compiler" --cxx="$$compiler" >/dev/null)
        for header in %s; do cp "$$work/$$header" "$(RULEDIR)/$$header"; done
        rm -r "$$work"
    """ % " ".join(_CONFIGURED),
    toolchains = ["@bazel_tools//tools/cpp:current_cc_toolchain"],
)

cc_library(
    name = "liburing",
    srcs = ["config-host.h"] + glob([
        "src/*.h",
        "src/arch/**/*.h",
    ]) + ["src/%s.c" % name for name in [
        "queue",
        "register",
        "setup",
        "syscall",
        "version",
    ]],
    hdrs = glob(["src/include/**/*.h"]) + _CONFIGURED[1:],
    copts = ["-include config-host.h"],
    includes = ["src/include"],
    local_defines = [
        "_GNU_SOURCE",
        "_FILE_OFFSET_BITS=64",
        "LIBURING_INTERNAL",
    ],
    visibility = ["//visibility:public"],
)
