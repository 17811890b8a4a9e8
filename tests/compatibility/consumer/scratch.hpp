#pragma once

// A folder that the test shares with its ranks. The library silently ignores an optional member whose name it does
// not know, so each such member leaves a file here when it is called.

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <system_error>

namespace consumer {

/// The test makes the folder and removes it. Ranks are other processes, so they find it in their environment.
class Scratch {
 public:
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  static const std::filesystem::path& folder() {
    static const Scratch scratch;
    return scratch.folder_;
  }

 private:
  Scratch() {
    constexpr const char* variable = "CONSUMER_SCRATCH_FOLDER";
    if (const char* inherited = std::getenv(variable)) {
      folder_ = inherited;
      return;
    }
    std::string name = (std::filesystem::temp_directory_path() / "stridecheck-consumer-XXXXXX").string();
    if (::mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot make the folder " + name);
    ::setenv(variable, name.c_str(), 1);
    folder_ = name;
    is_owner_ = true;
  }

  ~Scratch() {
    std::error_code ignored;
    if (is_owner_) std::filesystem::remove_all(folder_, ignored);
  }

  std::filesystem::path folder_;
  bool is_owner_ = false;
};

inline void note_call(const std::string& member) { std::ofstream(Scratch::folder() / member).put('\n'); }

inline bool was_called(const std::string& member) { return std::filesystem::exists(Scratch::folder() / member); }

}  // namespace consumer
