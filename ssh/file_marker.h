// Tells whether hosts share the folder of a rendezvous file. Each puts an empty file there, for
// which the others look. Hosts that do not share it would each start a store and a job of their
// own.
//
// The relay owns its marker. Any thread may call SeesMarker().
#pragma once

#include <string>

namespace muster::ssh {

class FileMarker {
 public:
  // `tag` must be random, so that no host has cached the absence of the marker.
  FileMarker(const std::string& rendezvous_file, const std::string& tag);
  FileMarker(const FileMarker&) = delete;
  FileMarker& operator=(const FileMarker&) = delete;
  ~FileMarker();

  bool exists() const { return exists_; }

 private:
  const std::string path_;
  const bool exists_;
};

bool SeesMarker(const std::string& rendezvous_file, const std::string& tag);

}  // namespace muster::ssh
