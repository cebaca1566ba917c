# In the order of the arguments of dist.sh.
_CONTENTS = [
    "//cli:tbe",
    "//capi:libtbe.so.0",
    "//capi:libtbe_valkey.so.0",
]

# buildifier: disable=native-sh-binary
sh_binary(
    name = "dist",
    srcs = ["dist.sh"],
    args = ["$(rootpath %s)" % target for target in _CONTENTS],
    data = _CONTENTS,
)
