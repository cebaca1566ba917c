#include "valkey/client/settings.h"

#include <unistd.h>

#include <climits>
#include <cstdlib>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "tbe/internal/file/input_file.h"
#include "tbe/status_macros.h"

namespace tbe::valkey {
namespace {

// Returns the value of a variable. One that is empty counts as not set.
std::string ValueOf(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

std::optional<SettingFile> FileIn(const char* variable) {
  std::string path = ValueOf(variable);
  if (path.empty()) return std::nullopt;
  char directory[PATH_MAX];
  if (path[0] != '/' && getcwd(directory, sizeof directory) != nullptr) {
    path = absl::StrCat(directory, "/", path);
  }
  return SettingFile{path, absl::StrCat("the file in ", variable)};
}

// Returns the file in which this system keeps its trusted roots. OpenSSL's own default is of no
// use, because the copy in the archive and the wheel knows only the machine that built it.
std::optional<SettingFile> SystemRoots() {
  if (std::optional<SettingFile> named = FileIn("SSL_CERT_FILE")) return named;
  for (const char* path : {
           "/etc/ssl/certs/ca-certificates.crt",                 // Debian, Ubuntu and Arch
           "/etc/pki/tls/certs/ca-bundle.crt",                   // RHEL and Amazon Linux
           "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Fedora
           "/etc/ssl/ca-bundle.pem",                             // SUSE
           "/etc/ssl/cert.pem",
       }) {
    if (access(path, R_OK) == 0) return SettingFile{path, path};
  }
  return std::nullopt;
}

absl::StatusOr<std::string> ReadSmallFile(const std::string& path) {
  constexpr int64_t kMaxBytes = 4 << 20;  // A system's roots take about 200 KiB.
  TBE_ASSIGN_OR_RETURN(const auto file, InputFile::Open(path));
  if (file->size() > kMaxBytes) return InvalidArgument("it has more than ", kMaxBytes, " bytes");
  std::string content(file->size(), '\0');
  TBE_RETURN_IF_ERROR(file->Read(0, file->size(), content.data()));
  return content;
}

}  // namespace

absl::StatusOr<std::string> SettingFile::Read() const {
  absl::StatusOr<std::string> content = ReadSmallFile(path);
  if (content.ok() || absl::IsCancelled(content.status())) return content;
  // The code must not be NotFound, which callers take to mean that no model is published.
  return InvalidArgument(label, ": ", content.status().message());
}

absl::StatusOr<std::optional<Credentials>> Credentials::FromEnvironment(const std::string& user) {
  Credentials credentials = {user.empty() ? "default" : user, ValueOf(kPasswordVariable),
                             FileIn(kPasswordFileVariable)};
  if (credentials.password_file && !credentials.password.empty()) {
    return InvalidArgument("both ", kPasswordVariable, " and ", kPasswordFileVariable,
                           " are set: unset one of them");
  }
  if (user.empty() && credentials.password.empty() && !credentials.password_file) {
    return std::nullopt;
  }
  return credentials;
}

absl::StatusOr<std::string> Credentials::CurrentPassword() const {
  if (!password_file) return password;
  TBE_ASSIGN_OR_RETURN(const std::string content, password_file->Read());
  // Editors add a byte order mark and line ends, which are no part of the password.
  absl::string_view text = absl::StripPrefix(content, "\xEF\xBB\xBF");
  text = text.substr(0, text.find_last_not_of("\r\n") + 1);
  if (text.empty()) return InvalidArgument(password_file->label, " is empty");
  if (absl::StartsWith(text, "\xFF\xFE") || absl::StartsWith(text, "\xFE\xFF")) {
    return InvalidArgument(password_file->label, " is in UTF-16: save it as UTF-8");
  }
  return std::string(text);
}

absl::StatusOr<TlsSettings> TlsSettings::FromEnvironment(const std::string& host) {
  TlsSettings settings = {ValueOf(kServerNameVariable), host,
                          FileIn(kRootsVariable),       "",
                          FileIn(kCertificateVariable), FileIn(kKeyVariable)};
  if (settings.server_name.empty()) settings.server_name = host;
  if (!settings.roots) {
    settings.roots = SystemRoots();
    settings.roots_directory = ValueOf("SSL_CERT_DIR");
  }
  if (!settings.roots && settings.roots_directory.empty()) {
    return InvalidArgument(
        "this system has no trusted certificates: install its package ca-certificates, or set ",
        kRootsVariable);
  }
  if (settings.key && !settings.certificate) {
    return InvalidArgument(kKeyVariable, " is set, but ", kCertificateVariable, " is not");
  }
  if (!settings.key) settings.key = settings.certificate;
  return settings;
}

}  // namespace tbe::valkey
