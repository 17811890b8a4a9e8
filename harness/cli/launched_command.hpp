#pragma once

// What the command line needs in order to suit a launcher and a job script.

#include <CLI/CLI.hpp>
#include <array>
#include <cstdlib>
#include <stridecheck/ranks/launcher.hpp>
#include <stridecheck/support/text.hpp>
#include <string_view>

namespace stridecheck::program {

/// Launched processes meet before the command line is parsed. Help needs no other process, so it must wait for none.
inline void ignore_launcher_for_help(int argc, char** argv) {
  constexpr std::array<std::string_view, 3> flags{"-h", "--help", "--version"};
  for (int index = 1; index < argc; ++index) {
    if (detail::contains(flags, std::string_view(argv[index]))) ::setenv(detail::launcher_variable, "none", 1);
  }
}

/// An option that takes one value may be given again, so that a script's own options can be overridden by its caller.
inline void let_last_value_count(CLI::App& app) {
  for (CLI::App* command : app.get_subcommands({})) {
    for (CLI::Option* option : command->get_options()) {
      if (option->get_expected_max() == 1) option->take_last();
    }
  }
}

}  // namespace stridecheck::program
