#include "ssh/file_marker.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "base/fd.h"

namespace muster::ssh {
namespace {

// The rendezvous file may be a link from a folder that is not shared into one that is.
std::string MarkerPath(const std::string& rendezvous_file, const std::string& tag) {
  std::error_code is_no_link;
  const std::filesystem::path file = rendezvous_file;
  const std::filesystem::path target = std::filesystem::read_symlink(file, is_no_link);
  const std::filesystem::path real = is_no_link ? file : file.parent_path() / target;
  return (real.parent_path() / (".muster-" + tag)).string();
}

}  // namespace

FileMarker::FileMarker(const std::string& rendezvous_file, const std::string& tag)
    : path_(MarkerPath(rendezvous_file, tag)),
      exists_(Fd(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600)).valid()) {}

FileMarker::~FileMarker() {
  if (exists_) unlink(path_.c_str());
}

bool SeesMarker(const std::string& rendezvous_file, const std::string& tag) {
  return access(MarkerPath(rendezvous_file, tag).c_str(), F_OK) == 0;
}

}  // namespace muster::ssh
