#include "launcher/process/python_folder.h"

#include <filesystem>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "base/environment_variables.h"
#include "base/error.h"
#include "base/message_text.h"

namespace muster::launcher {

absl::Status WritePythonFolder(const std::string& prefix,
                               std::span<const std::pair<const char*, const char*>> files,
                               std::string& folder) {
  namespace fs = std::filesystem;
  std::error_code error;
  std::string path =
      fs::absolute(Env("TMPDIR").value_or("/tmp"), error).lexically_normal() / (prefix + "-XXXXXX");
  if (path.find(':') != std::string::npos)
    return Failure("TMPDIR has a colon, which PYTHONPATH cannot");
  const auto failure = [&path] {
    return Failure(absl::StrCat("cannot write ", Quoted(path), ": ", ErrnoText(errno)));
  };
  if (mkdtemp(path.data()) == nullptr) return failure();
  folder = path;
  for (const auto& [name, text] : files) {
    const fs::path file = fs::path(folder) / name;
    fs::create_directories(file.parent_path(), error);
    if (!(std::ofstream(file) << text << std::flush)) return failure();
  }
  return absl::OkStatus();
}

}  // namespace muster::launcher
