#include "launcher/python_stack/python_symbols.h"

#include <elf.h>
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/file_io.h"
#include "launcher/python_stack/process_memory.h"

namespace muster::launcher {
namespace {

// Python's own tables take less than 1 MiB, but a program that embeds it may export much more.
constexpr uint64_t kElfTableBytesMax = 64 << 20;
constexpr size_t kMapsBytesMax = 64 << 20;

constexpr std::pair<absl::string_view, uint64_t PythonSymbols::*> kSymbolNames[] = {
    {"Py_Initialize", &PythonSymbols::initialize}, {"_PyRuntime", &PythonSymbols::runtime},
    {"PyCode_Type", &PythonSymbols::code_type},    {"PyBytes_Type", &PythonSymbols::bytes_type},
    {"Py_Version", &PythonSymbols::version},       {"PyFrame_GetCode", &PythonSymbols::new_in_3_9},
    {"Py_NewRef", &PythonSymbols::new_in_3_10}};

// Returns `size` bytes of `file`, or none if they cannot all be read.
std::string ReadElfPart(const Fd& file, uint64_t offset, uint64_t size) {
  if (size > kElfTableBytesMax) return "";
  std::string bytes(size, 0);
  const ssize_t got = pread(file.get(), bytes.data(), size, static_cast<off_t>(offset));
  if (got != static_cast<ssize_t>(size)) bytes.clear();
  return bytes;
}

// Fills in those of `symbols` that `file` defines and that are still zero. `base` is the address of
// the file's first executable mapping, less that mapping's offset in the file.
void AddElfSymbols(const Fd& file, uint64_t base, PythonSymbols& symbols) {
  const std::string start = ReadElfPart(file, 0, sizeof(Elf64_Ehdr));
  if (!absl::StartsWith(start, ELFMAG) || start[EI_CLASS] != ELFCLASS64) return;
  const auto header = ValueAt<Elf64_Ehdr>(start, 0);

  const auto segments = ReadElfPart(file, header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr));
  for (size_t at = 0; at < segments.size(); at += sizeof(Elf64_Phdr)) {
    const auto segment = ValueAt<Elf64_Phdr>(segments, at);
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_X) == 0) continue;
    base += segment.p_offset - segment.p_vaddr;
    break;
  }

  const auto sections = ReadElfPart(file, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  Elf64_Shdr table{};
  for (size_t at = 0; at < sections.size() && table.sh_type != SHT_DYNSYM; at += sizeof(table)) {
    table = ValueAt<Elf64_Shdr>(sections, at);
  }
  if (table.sh_type != SHT_DYNSYM) return;
  const auto name_table = ValueAt<Elf64_Shdr>(sections, table.sh_link * sizeof(Elf64_Shdr));
  const std::string entries = ReadElfPart(file, table.sh_offset, table.sh_size);
  const std::string names = ReadElfPart(file, name_table.sh_offset, name_table.sh_size);
  for (size_t at = 0; at < entries.size(); at += sizeof(Elf64_Sym)) {
    const auto symbol = ValueAt<Elf64_Sym>(entries, at);
    if (symbol.st_shndx == SHN_UNDEF || symbol.st_name >= names.size()) continue;
    const absl::string_view text = absl::string_view(names).substr(symbol.st_name, 32);
    const absl::string_view found = text.substr(0, text.find('\0'));
    for (const auto& [name, field] : kSymbolNames) {
      if (found == name && symbols.*field == 0) symbols.*field = base + symbol.st_value;
    }
  }
}

}  // namespace

absl::StatusOr<PythonSymbols> FindPythonSymbols(pid_t pid) {
  const std::string folder = absl::StrCat("/proc/", pid);
  std::error_code error;
  const std::string program = std::filesystem::read_symlink(folder + "/exe", error);
  if (error) return UnreadableProcess(error.value());
  const Fd maps_file(open((folder + "/maps").c_str(), O_RDONLY | O_CLOEXEC));
  if (!maps_file.valid()) return UnreadableProcess(errno);
  const auto maps = ReadAll(maps_file.get(), "its memory map", kMapsBytesMax);
  if (!maps.ok())
    return access(folder.c_str(), F_OK) == 0 ? maps.status() : UnreadableProcess(ESRCH);

  // As in the dynamic linker, the executable comes first: it may hold copies of libpython's data.
  PythonSymbols symbols;
  int files_left = 8;
  for (const bool library : {false, true}) {
    for (const absl::string_view line : absl::StrSplit(*maps, '\n')) {
      // A line is "START-END PERMISSIONS OFFSET DEVICE INODE PATH".
      const absl::string_view path = absl::ClippedSubstr(line, line.find('/'));
      const absl::string_view name = absl::ClippedSubstr(path, path.rfind('/'));
      if (library ? !absl::StartsWith(name, "/libpython") : path != program) continue;
      const std::vector<absl::string_view> words = absl::StrSplit(line, absl::MaxSplits(' ', 3));
      uint64_t address = 0;
      uint64_t offset = 0;
      if (words.size() < 4 || !absl::StrContains(words[1], 'x') ||
          !absl::SimpleHexAtoi(line.substr(0, line.find('-')), &address) ||
          !absl::SimpleHexAtoi(words[2], &offset) || --files_left < 0) {
        continue;
      }
      const std::string source = library ? absl::StrCat(folder, "/root", path) : folder + "/exe";
      const Fd file(open(source.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
      if (!file.valid() && absl::EndsWith(path, " (deleted)") && library) {
        return Failure("its Python library has been deleted or replaced since it started");
      }
      if (!file.valid()) return UnreadableProcess(errno);
      AddElfSymbols(file, address - offset, symbols);
      if (symbols.initialize != 0) return symbols;
      if (!library) break;
    }
  }
  return Error(absl::StatusCode::kNotFound, "it is not a Python process");
}

absl::Status UnreadableProcess(int os_error) {
  if (os_error == ENOENT || os_error == ESRCH) {
    return Error(absl::StatusCode::kNotFound, "the process has exited");
  }
  if (os_error == EPERM || os_error == EACCES || os_error == ENOSYS) {
    return Error(absl::StatusCode::kPermissionDenied,
                 "the system does not let muster read its memory")
        .CausedBy(os_error);
  }
  return Failure("cannot read its memory: " + ErrnoText(os_error)).CausedBy(os_error);
}

}  // namespace muster::launcher
