"""Finds the local CUDA Toolkit. TBE_CUDA=0 turns CUDA off, =1 requires it, unset detects it."""

_BUILD = """load("@rules_cc//cc:cc_library.bzl", "cc_library")
cc_library(
    name = "cudart",
    srcs = glob(["libcudart_static.a"], allow_empty = True),
    hdrs = glob(["include/*.h", "include/*.hpp", "include/crt/*", "include/nvtx3/**"], allow_empty = True),
    includes = ["include"],
    linkopts = ["-ldl", "-lpthread", "-lrt"],
    linkstatic = True,
    visibility = ["//visibility:public"],
)
"""

def _find(ctx):
    env = ctx.os.environ
    home = env.get("CUDA_HOME") or env.get("CUDA_PATH")
    nvcc = ctx.which("nvcc")
    homes = [home] if home else ([str(nvcc.realpath.dirname.dirname)] if nvcc else []) + ["/usr/local/cuda"]
    for h in homes:
        for sub in ["targets/x86_64-linux/lib", "targets/sbsa-linux/lib", "lib64"]:
            lib = ctx.path("%s/%s/libcudart_static.a" % (h, sub))
            if lib.exists and ctx.path(h + "/bin/nvcc").exists:
                return h + "/bin/nvcc", lib
    return "", None

def _impl(ctx):
    want = ctx.os.environ.get("TBE_CUDA", "")
    nvcc, lib = ("", None) if want == "0" else _find(ctx)
    if want == "1" and not nvcc:
        fail("TBE_CUDA=1, but no CUDA Toolkit was found: set CUDA_HOME")
    version = ""
    if nvcc:
        ctx.symlink(lib, "libcudart_static.a")
        ctx.symlink(lib.dirname.dirname.get_child("include"), "include")
        version = ctx.execute([nvcc, "--version"]).stdout.strip().split("\n")[-1]
    archs = ctx.os.environ.get("TBE_CUDA_ARCHS", "80,90").split(",")
    ctx.file("BUILD", _BUILD)
    ctx.file("config.bzl", "NVCC = %r\nVERSION = %r\nARCHS = %r\n" % (nvcc, version, archs))

cuda_configure = repository_rule(
    implementation = _impl,
    environ = ["TBE_CUDA", "TBE_CUDA_ARCHS", "CUDA_HOME", "CUDA_PATH"],
    configure = True,
    local = True,
)
