#pragma once

// Names the function at an address of the program. A rank is a copy of the driver, so the driver can do it for a rank.

#include <cxxabi.h>
#include <dlfcn.h>
#include <link.h>

#include <cstddef>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace stridecheck::detail {

inline std::string demangled(const std::string& symbol) {
  const std::unique_ptr<char, void (*)(void*)> text(abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr),
                                                    std::free);
  return text ? text.get() : symbol;
}

/// A symbol's function without its types, because one fault has other template arguments for each dtype.
inline std::string function_name(const std::string& symbol) {
  constexpr std::string_view unnamed = "(anonymous namespace)::";
  std::string whole = demangled(symbol);
  for (auto at = whole.find(unnamed); at != std::string::npos; at = whole.find(unnamed))
    whole.erase(at, unnamed.size());
  std::string name;
  int open_templates = 0;
  for (const char letter : whole) {
    if (letter == '(' && open_templates == 0) break;
    if (letter == '<') ++open_templates;
    if (open_templates == 0) name += letter;
    if (letter == '>' && open_templates > 0) --open_templates;
  }
  // A template's return type comes before its name.
  return name.substr(name.rfind(' ') + 1);
}

/// The program or library that these headers are compiled into.
inline const link_map& own_file() {
  Dl_info info{};
  void* file = nullptr;
  ::dladdr1(reinterpret_cast<void*>(&own_file), &info, &file, RTLD_DL_LINKMAP);
  return *static_cast<const link_map*>(file);
}

/// The address as the file's symbols give it, wherever the file was loaded.
inline std::size_t address_in_own_file(const void* address) {
  return reinterpret_cast<std::size_t>(address) - own_file().l_addr;
}

template <class Record>
std::vector<Record> read_records(std::ifstream& file, std::size_t offset, std::size_t bytes) {
  std::vector<Record> records(bytes / sizeof(Record));
  file.seekg(static_cast<std::streamoff>(offset));
  file.read(reinterpret_cast<char*>(records.data()), static_cast<std::streamsize>(records.size() * sizeof(Record)));
  return records;
}

/// The symbol of the function that holds the address. It is empty if the file is stripped.
inline std::string own_symbol_at(std::size_t address) {
  const std::string path = own_file().l_name;
  std::ifstream file(path.empty() ? "/proc/self/exe" : path, std::ios::binary);
  const Elf64_Ehdr header = read_records<Elf64_Ehdr>(file, 0, sizeof(Elf64_Ehdr)).front();
  const auto sections = read_records<Elf64_Shdr>(file, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_SYMTAB) continue;
    for (const Elf64_Sym& symbol : read_records<Elf64_Sym>(file, section.sh_offset, section.sh_size)) {
      const bool holds_address = symbol.st_value <= address && address < symbol.st_value + symbol.st_size;
      if (!holds_address || ELF64_ST_TYPE(symbol.st_info) != STT_FUNC) continue;
      std::string name;
      file.seekg(static_cast<std::streamoff>(sections.at(section.sh_link).sh_offset + symbol.st_name));
      std::getline(file, name, '\0');
      return name;
    }
  }
  return {};
}

}  // namespace stridecheck::detail
