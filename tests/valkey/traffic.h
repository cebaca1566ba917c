// Threads that look up in one engine without pause, and check every answer.
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "tbe/engine.h"

namespace tbe::test {

// The address serves `models[0]`, and is then given the others in order, each only after
// AwaitAnswers has seen the one before. So the engine's version n has the rows of `models[n - 1]`.
class Traffic {
 public:
  Traffic(const std::string& address, std::vector<Model> models, const LoadOptions& options);
  ~Traffic();

  // Until each thread has had some more answers in a row, of this version.
  void AwaitAnswers(int64_t version = 1);

  int errors() const { return errors_; }

 private:
  struct Client {
    std::atomic<int> streak = 0;
    std::atomic<int64_t> version = 0;
    std::thread thread;
  };

  void LookUp(Client& client, int seed);

  const std::vector<Model> models_;
  const std::unique_ptr<Engine> engine_;
  std::atomic<bool> stop_ = false;
  std::atomic<int> errors_ = 0;
  std::list<Client> clients_;
};

}  // namespace tbe::test
