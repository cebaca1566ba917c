# A test runs the ACL rules that this page gives.
exports_files(
    ["cluster.md"],
    visibility = ["//tests/valkey:__pkg__"],
)
