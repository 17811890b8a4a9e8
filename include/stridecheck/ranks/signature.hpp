#pragma once

// A signature tells one error or crash from another: "TYPE at FILE:LINE in FUNCTION", with the parts that are known.

#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <csignal>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <stridecheck/ranks/symbols.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <string_view>

namespace stridecheck::detail {

/// The text between the first `before` and the next `after`, or nothing.
inline std::string_view text_between(std::string_view text, std::string_view before, std::string_view after) {
  const std::size_t start = text.find(before);
  if (start == std::string_view::npos) return {};
  text.remove_prefix(start + before.size());
  return text.substr(0, text.find(after));
}

inline std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

/// The first "FILE:LINE" of C, C++ or CUDA source in an exception's text, or nothing.
inline std::string source_line_in(std::string_view text) {
  constexpr std::array endings{".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp"};
  for (std::size_t colon = text.find(':'); colon != std::string_view::npos; colon = text.find(':', colon + 1)) {
    const std::string_view before = text.substr(0, colon);
    const std::string_view after = text.substr(colon + 1);
    const std::string_view line = after.substr(0, after.find_first_not_of("0123456789"));
    const auto ends_the_file = [&](const char* ending) { return before.ends_with(ending); };
    if (!line.empty() && std::any_of(endings.begin(), endings.end(), ends_the_file))
      return cat(before.substr(before.find_last_of("/ [(\"\n") + 1), ':', line);
  }
  return {};
}

/// The plain words at the start of a text. They end before a number, a path or a capitalised name such as a dtype's,
/// because those change as a case shrinks.
inline std::string_view opening_words(std::string_view text) {
  constexpr std::size_t most_letters = 60;
  const std::size_t stop = text.find_first_not_of("abcdefghijklmnopqrstuvwxyz_ ", 1);
  std::string_view words = text.substr(0, std::min(stop, most_letters));
  const bool ends_inside_a_word = words.size() < text.size() && std::isalnum(text[words.size()] & 0xff) != 0;
  if (ends_inside_a_word) words = words.substr(0, words.rfind(' ') + 1);
  const bool starts_with_letter = !words.empty() && std::isalpha(words.front() & 0xff) != 0;
  return starts_with_letter ? words.substr(0, words.find_last_not_of(' ') + 1) : "";
}

/// C++ keeps no trace of where an exception was thrown, but LibTorch and Gloo write it in the text. Elsewhere the
/// text's opening words stand for the place.
inline std::string exception_signature(const std::string& type, std::string_view text) {
  const std::string_view origin = text_between(text, "Exception raised from ", "\n");
  if (const std::string line = source_line_in(origin); !line.empty())
    return cat(type, " at ", line, " in ", origin.substr(0, origin.find(" at ")));
  if (const std::string line = source_line_in(text); !line.empty()) return cat(type, " at ", line);
  const std::string_view opening = opening_words(text);
  return opening.empty() ? type : cat(type, " saying \"", opening, '"');
}

/// For a signal handler: writes "FILE SYMBOL" of the innermost frame that is no part of the C or C++ runtime, and
/// returns its length. A frame of the program itself gives "program ADDRESS", and the driver looks up its function.
inline std::size_t write_crash_place(std::span<char> place) {
  constexpr std::array runtimes{"libc.so", "libpthread.so", "libstdc++.so", "libgcc_s.so"};
  std::array<void*, 48> frames{};
  const int count = ::backtrace(frames.data(), static_cast<int>(frames.size()));
  Dl_info own{};
  ::dladdr(reinterpret_cast<void*>(&write_crash_place), &own);
  bool is_in_handler = true;
  for (void* frame : std::span(frames).first(static_cast<std::size_t>(count))) {
    Dl_info info{};
    if (::dladdr(frame, &info) == 0) continue;
    const std::string_view file = base_name(info.dli_fname);
    const auto is_this = [&](const char* runtime) { return file.starts_with(runtime); };
    const bool is_runtime = std::any_of(runtimes.begin(), runtimes.end(), is_this);
    // The handler was called from the C library, so its own frames end there.
    is_in_handler = is_in_handler && !is_runtime;
    if (is_in_handler || is_runtime) continue;
    int length = 0;
    if (info.dli_fbase == own.dli_fbase) {
      length = std::snprintf(place.data(), place.size(), "program %zu", address_in_own_file(frame));
    } else if (info.dli_sname != nullptr) {
      length = std::snprintf(place.data(), place.size(), "%.*s %s", static_cast<int>(file.size()), file.data(),
                             info.dli_sname);
    }
    if (length > 0) return std::min(static_cast<std::size_t>(length), place.size() - 1);
  }
  return 0;
}

inline std::string signal_name(int signal) {
  switch (signal) {
    case SIGSEGV: return "SIGSEGV";
    case SIGABRT: return "SIGABRT";
    case SIGBUS: return "SIGBUS";
    case SIGFPE: return "SIGFPE";
    case SIGILL: return "SIGILL";
    case SIGKILL: return "SIGKILL";
    default: return cat("signal ", signal);
  }
}

/// `place` is what `write_crash_place` wrote. A rank in Python has none, and prints its stack in `output` instead.
inline std::string crash_signature(int signal, std::string_view place, std::string_view output) {
  std::string signature = signal_name(signal);
  if (place.empty()) {
    const std::string_view dump = output.substr(std::min(output.size(), output.rfind("Fatal Python error")));
    const std::string_view frame = text_between(dump, "  File \"", "\n");
    if (frame.empty()) {
      // A thread of Gloo's has no Python stack, but the exception that ends it names its source line.
      const std::string line = source_line_in(text_between(output, "what():", "\n"));
      return line.empty() ? signature : cat(signature, " at ", line);
    }
    return cat(signature, " at ", base_name(frame.substr(0, frame.find('"'))), ':',
               text_between(frame, "\", line ", "\n"));
  }
  const std::size_t space = place.find(' ');
  signature += cat(" at ", place.substr(0, space));
  if (space == std::string_view::npos) return signature;
  const std::string symbol(place.substr(space + 1));
  const bool is_in_program = place.starts_with("program ");
  const std::string function =
      function_name(is_in_program ? own_symbol_at(std::strtoull(symbol.c_str(), nullptr, 10)) : symbol);
  return function.empty() ? signature : cat(signature, " in ", function);
}

}  // namespace stridecheck::detail
