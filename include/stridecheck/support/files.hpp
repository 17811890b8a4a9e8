#pragma once

#include <fcntl.h>
#include <unistd.h>
#include <random>
#include <stridecheck/support/json_structure.hpp>

#include <array>
#include <cerrno>
#include <filesystem>
#include <stridecheck/support/descriptor.hpp>
#include <stridecheck/support/error.hpp>
#include <stridecheck/support/json.hpp>
#include <stridecheck/support/text.hpp>
#include <stridecheck/version.hpp>
#include <string>
#include <string_view>

namespace stridecheck::detail {

inline constexpr std::size_t max_file_bytes = std::size_t{4} << 20;

inline std::string read_file(const std::filesystem::path& path, std::size_t most_bytes = max_file_bytes) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 65536> block{};
  while (file.is_open()) {
    const ssize_t count = ::read(file.get(), block.data(), block.size());
    if (count == 0) return text;
    if (count < 0) break;
    text.append(block.data(), static_cast<std::size_t>(count));
    if (text.size() > most_bytes)
      throw Error(cat(path.string(), " is over ", most_bytes >> 20, " MiB; check the path"));
  }
  throw Error(cat("cannot read ", path.string(), ": ", system_message(), "; check the path"));
}

/// Parses a case file or known list and checks its `"format"`.
inline Json parse_document(std::string_view text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    throw Error("the file is UTF-16; save it as UTF-8");
  }
  StructureCheck::of(text, Json::input_format_t::json);
  Json json;
  try {
    json = Json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    const std::string message = error.what();
    throw Error("not valid JSON: " + printable(message.substr(message.find(']') + 2, 300)));
  }
  const int format = Field(json, "").at("format").integer(1, 1'000'000);
  if (format > file_format) {
    throw Error(cat("format ", format, " is newer than stridecheck ", version, " reads; upgrade stridecheck"));
  }
  return json;
}

/// Runs `read` and puts the file's name in front of any complaint.
template <class Read>
auto naming_file(const std::string& file, Read read) {
  try {
    return read();
  } catch (const BeyondSubject& error) {
    throw BeyondSubject(file + ": " + error.what());
  } catch (const Error& error) {
    throw Error(file + ": " + error.what());
  } catch (const Json::exception& error) {
    throw Error(file + ": " + error.what());
  }
}

/// Fails before a run rather than after it, and creates nothing.
inline void require_writable_folder(const std::filesystem::path& folder) {
  std::error_code ignored;
  std::filesystem::path existing = std::filesystem::absolute(folder.empty() ? "." : folder);
  while (!std::filesystem::exists(existing, ignored) && existing.has_relative_path()) existing = existing.parent_path();
  const bool is_folder = std::filesystem::is_directory(existing, ignored);
  if (is_folder && ::access(existing.c_str(), W_OK | X_OK) == 0) return;
  throw Error(cat("cannot write in ", folder.string(), ": ", existing.string(),
                  is_folder ? " is not writable" : " is not a folder", "; choose another place"));
}

inline bool write_all(const Descriptor& file, std::string_view text) {
  while (file.is_open() && !text.empty()) {
    const ssize_t count = ::write(file.get(), text.data(), text.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) text.remove_prefix(static_cast<std::size_t>(count));
  }
  return file.is_open();
}

/// Readers see the old file or the whole new one, never a part.
inline void write_file(const std::filesystem::path& path, std::string_view text) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const auto failure = [&] {
    return Error(cat("cannot write ", path.string(), ": ", system_message(), "; free space or choose another place"));
  };
  // Renaming over /dev/stdout, a pipe or a link would replace it.
  const bool is_link = fs::is_symlink(path, ignored) && fs::exists(path, ignored);
  const bool is_descriptor = is_link && (path.string().starts_with("/dev/") || path.string().starts_with("/proc/"));
  if (is_descriptor || (fs::exists(path, ignored) && !fs::is_regular_file(path, ignored))) {
    if (!write_all(Descriptor(::open(path.c_str(), O_WRONLY | O_CLOEXEC | O_APPEND)), text)) throw failure();
    return;
  }
  if (is_link) return write_file(fs::canonical(path), text);
  fs::create_directories(path.parent_path(), ignored);
  const std::string partial = cat(path.string(), '.', std::random_device()(), ".partial");
  const Descriptor file(::open(partial.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (write_all(file, text) && ::fsync(file.get()) == 0 && ::rename(partial.c_str(), path.c_str()) == 0) return;
  const int cause = errno;
  ::unlink(partial.c_str());
  errno = cause;
  throw failure();
}

inline void write_document(const std::filesystem::path& path, const Json& json) {
  write_file(path, readable_text(json) + "\n");
}

}  // namespace stridecheck::detail
