// These helpers make certificates for servers and clients with TLS, and set the client's variables.
// What goes wrong here is thrown.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace tbe::test {

// A ScopedVariable sets a variable of the environment, and restores it when it is destroyed.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value);
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable();

 private:
  const char* name_;
  std::optional<std::string> before_;
};

// An Identity has the paths of a certificate and of its private key, both in the PEM format.
struct Identity {
  std::string certificate;
  std::string key;
};

// An Authority issues certificates. Its files are in a temporary folder that goes with it.
class Authority {
 public:
  Authority();
  ~Authority();

  // Returns the path of the authority's own certificate.
  const std::string& certificate() const { return own_.certificate; }

  // `names` is a list such as "DNS:localhost,IP:127.0.0.1". The certificate expires in `days`,
  // which may be negative. If there is a passphrase, the key is encrypted with it.
  Identity Issue(const std::string& names, int days = 1, const std::string& passphrase = "");

  // Returns the flags of a server that has TLS with `identity`. It does not need a certificate of
  // its clients, but one that they have must be from this authority.
  std::vector<std::string> ServerFlags(const Identity& identity) const;
  std::vector<std::string> ServerFlags() { return ServerFlags(Issue("IP:127.0.0.1")); }

 private:
  struct Signer;

  std::string folder_;
  int issued_ = 0;
  std::unique_ptr<Signer> signer_;
  Identity own_;
};

}  // namespace tbe::test
