// This file declares the settings that the client takes from the environment: the password, and the
// certificates for TLS. They are kept out of the address, which ends up in logs and command lines.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace tbe::valkey {

inline constexpr char kPasswordVariable[] = "TBE_REDIS_PASSWORD";
inline constexpr char kPasswordFileVariable[] = "TBE_REDIS_PASSWORD_FILE";
inline constexpr char kRootsVariable[] = "TBE_REDIS_CA";
inline constexpr char kCertificateVariable[] = "TBE_REDIS_CERT";
inline constexpr char kKeyVariable[] = "TBE_REDIS_KEY";
inline constexpr char kServerNameVariable[] = "TBE_REDIS_SERVER_NAME";

// A SettingFile is a file that holds a password or certificates. The client reads it again for each
// new connection, so that its content can be replaced while engines run.
struct SettingFile {
  std::string path;  // This is absolute, so that a change of the working directory does no harm.

  // This stands for the file in a message. It never has the value of a variable, because a user may
  // have put the secret itself there.
  std::string label;

  // Returns the file's content. Every error is InvalidArgument.
  absl::StatusOr<std::string> Read() const;
};

// Credentials are what the client logs in with.
struct Credentials {
  // Returns the credentials of `user`, or nothing if there is neither a user nor a password.
  static absl::StatusOr<std::optional<Credentials>> FromEnvironment(const std::string& user);

  // Returns the password that a new connection is to send.
  absl::StatusOr<std::string> CurrentPassword() const;

  std::string user;
  std::string password;  // This is used only if there is no file.
  std::optional<SettingFile> password_file = std::nullopt;
};

// TlsSettings say whom the client trusts, and how it proves who it is.
struct TlsSettings {
  // `host` is that of the address. This fails if the system has no roots and the user names none.
  static absl::StatusOr<TlsSettings> FromEnvironment(const std::string& host);

  // A node's certificate must be valid for this name, or for the host by which the node is reached.
  std::string server_name;

  // This is the HOST of the address, for which `server_name` stands.
  std::string first_host;

  // These hold the certificates of the trusted authorities. At least one of the two is set.
  std::optional<SettingFile> roots;
  std::string roots_directory;

  // These are the client's own certificate and key. Both are set, or neither.
  std::optional<SettingFile> certificate;
  std::optional<SettingFile> key;
};

}  // namespace tbe::valkey
