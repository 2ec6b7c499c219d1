// Reads and writes the whole content of a file or a descriptor.
//
// The functions block, and any thread may call them. The caller keeps ownership of its descriptor.
#pragma once

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace muster {

// These read to the end of the input, and fail if it is longer than `bytes_max`. `name` is what
// errors call the input.
absl::StatusOr<std::string> ReadAll(int fd, absl::string_view name, size_t bytes_max);
absl::StatusOr<std::string> ReadFile(const std::string& path, size_t bytes_max = size_t{64} << 20);

// Writes all of `bytes`, waiting even if `fd` is non-blocking. On failure it returns false and
// leaves errno set.
bool WriteAll(int fd, absl::string_view bytes);

// Writes a regular file atomically, by renaming a temporary file over it. An existing file keeps
// its mode, owner and access control list. If its group cannot be kept, the group's permissions are
// dropped.
absl::Status ReplaceFile(const std::string& path, absl::string_view bytes);

// Writes a file that the user has named for a result. A regular file is replaced atomically, since
// every node may write the same one on a shared file system. A link, a pipe or a device is written
// in place, and one such as /dev/stdout is added to.
absl::Status WriteOutputFile(const std::string& path, absl::string_view bytes);

// Returns whether two descriptors lead to the same file, pipe or terminal.
bool IsSameFile(int a, int b);

}  // namespace muster
