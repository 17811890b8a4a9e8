#pragma once

// A model whose tensors are too large to travel to the driver.
//
// Invariants:
// - The ranks write each weight and gradient to a folder, under a digest of its content. So equal copies take one file.
// - The reference scans every element of every file, and chooses an excerpt of each parameter: the elements that are
//   furthest off, the largest gradients, and some at random. It decides nothing.
// - The judge and the perturbed runs then work on the excerpts alone, as they do on a small model's whole tensors.

#include <filesystem>
#include <memory>
#include <optional>
#include <stridecheck/judge/elements.hpp>
#include <stridecheck/judge/observation.hpp>
#include <stridecheck/search/verdict.hpp>
#include <string>
#include <vector>

#include "host.hpp"

namespace stridecheck::program {

/// Throws if training the host's model on so many ranks would not fit the memory or the disk. Returns the estimate.
std::string require_room(const PythonHost& host, int world);

/// The files of one run of one case. They go when this does.
class CaseFolder {
 public:
  explicit CaseFolder(const std::filesystem::path& parent);
  CaseFolder(const CaseFolder&) = delete;
  CaseFolder& operator=(const CaseFolder&) = delete;
  ~CaseFolder();

  [[nodiscard]] std::string path() const { return path_.string(); }

 private:
  std::filesystem::path path_;
};

struct ScannedCase {
  std::vector<std::shared_ptr<const detail::Excerpt>> excerpts{};  ///< By place.
  detail::HostObservations observations{};                         ///< They hold excerpts in place of files.
  std::optional<Outcome> wrong_shape{};
};

/// Whether the ranks have written files. An engine that reports pieces of its weights sends them as a small model's.
bool has_files(const detail::HostObservations& observations);

/// `request` is that for the reference's plain run, with the "folder".
ScannedCase scan(const PythonHost& host, Json request, detail::HostObservations observations);

}  // namespace stridecheck::program
