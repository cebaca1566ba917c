// Replacing a file: atomically, with the old one's access, and only if it is of the same kind.
#include <fcntl.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

#include "tbe/cancel.h"
#include "tbe/file/convert.h"
#include "tbe/file/quantize_table.h"
#include "tbe/internal/file/file_kind.h"
#include "tbe/internal/file/output_file.h"
#include "tests/files/files.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;
using Replacement = InEmptyDirectory;

void Replace(const std::string& path, const std::string& bytes) {
  const auto file = Must(OutputFile::Create(path));
  Must(file->Write(0, static_cast<int64_t>(bytes.size()), bytes.data()));
  Must(file->Commit());
}

TEST_F(Replacement, LeavesTheOldFileAndNoLitterWhenWritersAreKilled) {
  WriteFile("f", "old");
  const auto die_while_writing = [] {
    const auto file = Must(OutputFile::Create("f"));
    Must(file->Write(0, 3, "new"));
    std::raise(SIGKILL);
  };
  for (int i = 0; i < 3; ++i)
    EXPECT_EXIT(die_while_writing(), testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(ReadFile("f"), "old");
  EXPECT_LE(ListDirectory().size(), 2);  // one is left where there is no O_TMPFILE
  Replace("f", "newer");
  EXPECT_EQ(ReadFile("f"), "newer");
  EXPECT_EQ(ListDirectory(), Names{"f"});
}

TEST_F(Replacement, RemovesWhatAWriterLeftJustBeforeItsRename) {
  WriteFile(".tbe-e3069283.partial", "litter");  // the CRC32C of the name below
  Replace("123456789", "new");
  EXPECT_EQ(ListDirectory(), Names{"123456789"});
}

TEST_F(Replacement, LeavesTheOldFileWhenThereIsNoRoom) {
  WriteFile("f", "old");
  const std::string bytes(1 << 16, 'x');
  rlimit limit = {};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &limit), 0);
  const rlimit small = {1000, limit.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  const absl::Status status =
      WriteSafetensors("f", {{{"a", "U8", {1 << 16}, 1 << 16}, bytes.data()}});
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
  EXPECT_TRUE(IsError(status, absl::StatusCode::kOutOfRange, "cannot write it"));
  EXPECT_EQ(ReadFile("f"), "old");
  EXPECT_EQ(ListDirectory(), Names{"f"});
}

TEST_F(Replacement, ByRivalWritersLeavesOneWholeFile) {
  const std::string a(1 << 16, 'a');
  const std::string b(1 << 15, 'b');
  const auto keep_writing = [&](const std::string& bytes) {
    for (int i = 0; i < 20; ++i) {
      Replace("f", bytes);
      const std::string seen = ReadFile("f");
      EXPECT_TRUE(seen == a || seen == b);
    }
  };
  std::thread rival(keep_writing, a);
  keep_writing(b);
  rival.join();
  EXPECT_EQ(ListDirectory(), Names{"f"});
}

TEST_F(Replacement, FollowsLinksKeepsPermissionsAndSparesSpecialFiles) {
  WriteFile("f", "old");
  fs::permissions("f", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("f", "link");
  Replace("link", "new");
  EXPECT_EQ(ReadFile("f"), "new");
  EXPECT_EQ(fs::status("f").permissions(), fs::perms::owner_read | fs::perms::owner_write);
  fs::create_directory("d");
  fs::create_symlink("unborn", "d/link");
  Replace("d/link", "first");
  EXPECT_EQ(ReadFile("d/unborn"), "first");
  ASSERT_EQ(mkfifo("pipe", 0600), 0);
  for (const char* path : {"pipe", ".", "new/"}) {
    EXPECT_TRUE(IsInvalid(OutputFile::Create(path).status(), "not a regular file"));
  }
  EXPECT_TRUE(IsError(OutputFile::Create("no/f").status(), absl::StatusCode::kNotFound, "create"));
}

std::tuple<uid_t, gid_t, mode_t> AccessOf(const char* path) {
  struct stat status = {};
  EXPECT_EQ(stat(path, &status), 0);
  return {status.st_uid, status.st_gid, status.st_mode & ACCESSPERMS};
}

// Runs `body` in a child process, whose failed expectations fail the test.
void InChild(const std::function<void()>& body) {
  EXPECT_EXIT((body(), _exit(testing::Test::HasFailure() ? 1 : 0)), testing::ExitedWithCode(0), "");
}

// From now on the kernel fails this system call with `error`, if its third argument has all
// `flags`.
void Refuse(uint32_t call, uint32_t error, uint32_t flags = 0) {
  sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 4),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, flags),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, flags, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  const sock_fprog program = {std::size(steps), steps};
  ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

TEST_F(Replacement, KeepsOwnerAndGroupWhereTheWriterMaySetThem) {
  WriteFile("f", "old");
  if (chown("f", 1234, 1235) != 0) GTEST_SKIP() << "only root may give a file away";
  ASSERT_EQ(chmod("f", 0640), 0);
  for (const bool links : {true, false}) {
    InChild([&] {
      if (!links) Refuse(SYS_linkat, EPERM);
      Replace("f", "new");
    });
    EXPECT_EQ(AccessOf("f"), std::tuple(1234, 1235, 0640));
  }
  ASSERT_EQ(chmod(".", 0777), 0);
  InChild([] {
    // Another user needs to reach the directory by its absolute path.
    const gid_t group = 1235;
    ASSERT_EQ(chroot("."), 0);
    ASSERT_EQ(setgroups(1, &group) | setgid(2000) | setuid(2000), 0);
    Replace("f", "newer");
  });
  EXPECT_EQ(ReadFile("f"), "newer");
  EXPECT_EQ(AccessOf("f"), std::tuple(2000, 1235, 0640));
}

TEST_F(Replacement, KeepsTheAccessControlListAndAddsNone) {
  constexpr char kName[] = "system.posix_acl_access";
  // Version 2, then entries of a tag, permissions and an id. The second lets one more user read.
  const std::string list =
      FromHex("02 00 00 00  01 00 06 00 ff ff ff ff  02 00 04 00") + BytesOf<uint32_t>({getuid()}) +
      FromHex("04 00 00 00 ff ff ff ff  10 00 04 00 ff ff ff ff  20 00 00 00 ff ff ff ff");
  WriteFile("listed", "old");
  WriteFile("plain", "old");
  if (setxattr("listed", kName, list.data(), list.size(), 0) != 0) {
    GTEST_SKIP() << "this file system has no access control lists";
  }
  Replace("listed", "new");
  std::string kept(list.size(), '\0');
  getxattr("listed", kName, kept.data(), kept.size());
  EXPECT_EQ(kept, list);
  ASSERT_EQ(setxattr(".", "system.posix_acl_default", list.data(), list.size(), 0), 0);
  Replace("plain", "new");
  EXPECT_LT(getxattr("plain", kName, nullptr, 0), 0);
}

TEST_F(Replacement, IsAtomicWhateverTheFileSystemRefuses) {
  const std::tuple<uint32_t, uint32_t, uint32_t> refusals[] = {
      {SYS_flock, ENOLCK, 0}, {SYS_fchmod, EPERM, 0}, {SYS_linkat, EPERM, 0},
      {SYS_fchown, EPERM, 0}, {SYS_fsync, EINVAL, 0}, {SYS_openat, EOPNOTSUPP, O_TMPFILE}};
  const std::string bytes = std::string(1 << 20, 'a') + "b";
  for (int subset = 1; subset < 1 << std::size(refusals); ++subset) {
    SCOPED_TRACE(subset);
    WriteFile("f", "old");
    ASSERT_EQ(chmod("f", 0600), 0);
    fs::create_hard_link("f", "reader");
    InChild([&] {
      for (size_t i = 0; i < std::size(refusals); ++i) {
        if ((subset >> i & 1) != 0) std::apply(Refuse, refusals[i]);
      }
      const auto rival = Must(OutputFile::Create("f"));
      Must(rival->Write(0, static_cast<int64_t>(bytes.size()), bytes.data()));
      EXPECT_EQ(ReadFile("f"), "old");
      Replace("f", "between");
      EXPECT_EQ(ReadFile("f"), "between");
      EXPECT_OK(rival->Commit());
    });
    EXPECT_TRUE(ReadFile("f") == bytes);
    EXPECT_EQ(ReadFile("reader"), "old");
    EXPECT_EQ(std::get<2>(AccessOf("f")), 0600);
    fs::remove("reader");
    EXPECT_EQ(ListDirectory(), Names{"f"});
  }
}

TEST_F(Replacement, FailsIfTheDataMayNotBeOnTheDisk) {
  WriteFile("f", "old");
  InChild([] {
    Refuse(SYS_fsync, EIO);
    EXPECT_FALSE(WriteSafetensors("f", {}).ok());
  });
  EXPECT_EQ(ReadFile("f"), "old");
}

TEST_F(Replacement, WithoutLocksRemovesOnlyOldLitter) {
  WriteFile(".tbe-e3069283.1.partial", "a live writer's");
  WriteFile(".tbe-e3069283.2.partial", "a dead writer's");
  fs::last_write_time(".tbe-e3069283.2.partial",
                      fs::file_time_type::clock::now() - std::chrono::hours(25));
  InChild([] {
    Refuse(SYS_flock, ENOSYS);
    Replace("123456789", "new");
  });
  EXPECT_EQ(ListDirectory(), (Names{"123456789", ".tbe-e3069283.1.partial"}));
}

Model SmallModel() {
  return Must(Model::FromTables({Must(QuantizeTable("t", {SmallValues().data(), 3, 4}))}));
}

testing::AssertionResult IsSpared(const absl::Status& status) {
  return IsError(status, absl::StatusCode::kFailedPrecondition, "so it is not replaced");
}

TEST_F(Replacement, ByAModelSparesAnotherKindOfFileUnlessForced) {
  const Model model = SmallModel();
  ASSERT_OK(model.Save("m"));
  WriteTensors("floats", {{"t", F32({3, 4}, SmallValues())}});
  WriteTensors("copied", ReadTensors("floats"), Must(Safetensors::Open("m")).metadata);
  WriteTensors("packed", ReadTensors("m"));
  fs::create_symlink("f", "link");
  for (const std::string& old :
       {ReadFile("floats"), ReadFile("floats").substr(0, 40), ReadFile("copied"),
        ReadFile("packed"), std::string("PK\x03\x04 and the rest of a zip archive"),
        std::string(R"(A model has the key "tbe.version".)"), std::string("x")}) {
    for (const char* path : {"f", "link"}) {
      WriteFile("f", old);
      EXPECT_TRUE(IsSpared(model.Save(path)));
      EXPECT_EQ(ReadFile("f"), old);
      EXPECT_OK(model.Save(path, {/*force=*/true}));
      EXPECT_EQ(ReadFile("f"), ReadFile("m"));
    }
  }
}

TEST_F(Replacement, ByAModelTakesAnEmptyFileOrADamagedModel) {
  const Model model = SmallModel();
  ASSERT_OK(model.Save("m"));
  const std::string whole = ReadFile("m");
  WriteFile("m", "");
  EXPECT_OK(model.Save("m"));
  for (size_t i = 0; i < whole.size(); ++i) {
    std::string changed = whole;
    changed[i] = static_cast<char>(changed[i] ^ 1 << i % 8);
    WriteFile("m", changed);
    EXPECT_OK(CheckReplaceable("m", FileKind::kModel)) << "byte " << i;
    WriteFile("m", whole.substr(0, std::max<size_t>(i, 9)));  // the first 8 tell nothing
    EXPECT_OK(CheckReplaceable("m", FileKind::kModel)) << i << " bytes";
  }
  EXPECT_OK(model.Save("m"));
  EXPECT_EQ(ReadFile("m"), whole);
}

TEST_F(Replacement, ByAModelSparesAFileThatComesWhileItIsWritten) {
  WriteTensors("in", {{"t", F32({3, 4}, SmallValues())}});
  QuantizeFileOptions options;
  options.format.others = RowFormat::kInt4;
  options.progress = [](int64_t, int64_t) { WriteFile("m", "somebody's work"); };
  EXPECT_TRUE(IsSpared(QuantizeCheckpoint("in", "m", options).status()));
  EXPECT_EQ(ReadFile("m"), "somebody's work");
}

TEST_F(Replacement, IsCancelledAtAnyPointAndLeavesTheOldFile) {
  constexpr int kRows = 1 << 15;  // 4 MiB
  const std::vector<float> values(kRows * 32, 1);
  const auto quantize = [&] {
    return QuantizeTable("t", {values.data(), kRows, 32}, {RowFormat::kFp32});
  };
  const Model model = Must(Model::FromTables({Must(quantize())}));
  ASSERT_OK(model.Save("large"));
  const std::string bytes = BytesOf(values);
  WriteTensors("in", {{"t", F32({kRows, 32}, values)},
                      {"embeddings.t.weight", {"U8", {kRows, 128}, bytes}}});
  ConvertOptions common;
  common.format.others = RowFormat::kFp32;
  const std::function<absl::Status()> calls[] = {
      [&] { return model.Save("m"); },
      [&] { return QuantizeCheckpoint("in", "m", {common}).status(); },
      [&] { return ImportCheckpoint("in", "m", {common, Producer::kTorchRec, {32}}).status(); },
      [&] { return WriteSafetensors("m", {{{"t", "U8", {4 << 20}, 4 << 20}, bytes.data()}}); },
      [&] { return Must(Safetensors::Open("in")).tensors[0].ReadAll().status(); },
      [&] { return Model::Load("large").status(); },
      [&] { return quantize().status(); }};
  for (const auto& call : calls) {
    WriteFile("m", "");
    int allowed = 0;
    for (;; ++allowed) {
      std::atomic<int> checks = 0;
      const CancelCheck check = [&] { return checks++ >= allowed; };
      const ScopedCancellation scope(&check);
      const absl::Status status = call();
      if (status.ok()) break;
      ASSERT_TRUE(IsError(status, absl::StatusCode::kCancelled, "cancelled"));
      ASSERT_EQ(fs::file_size("m"), 0);
      ASSERT_EQ(ListDirectory(), (Names{"in", "large", "m"}));
    }
    EXPECT_GE(allowed, 3) << "call " << &call - calls;
  }
}

}  // namespace
}  // namespace tbe::test
