# A test runs the ACL rules that this page gives.
exports_files(
    ["cluster.md"],
    visibility = ["//tests/valkey:__pkg__"],
)

# A test checks that the code on these pages is that of the examples.
filegroup(
    name = "guides",
    srcs = glob(["*.md"]),
    visibility = ["//examples:__pkg__"],
)
