#pragma once

#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <map>
#include <set>
#include <stridecheck/ranks/poller.hpp>
#include <stridecheck/support/descriptor.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <system_error>
#include <utility>

namespace stridecheck::detail {

/// Removes the files that ranks' NCCL has made in /dev/shm.
///
/// NCCL keeps a file of some 34 MB for each communicator that uses the network, and removes it only in a clean
/// shutdown, which no rank has. The file's name is random and other programs have such files too. So a file counts as
/// a rank's only if that rank was seen to hold it open, as NCCL does for as long as it uses the file.
class NcclFiles {
 public:
  /// From now on `poller` lists `descriptor()` when a file in /dev/shm has been given its size.
  void follow(pid_t rank, Poller& poller) {
    files_by_rank_[rank] = {};
    if (changes_.is_open()) return;
    // Without inotify, which has a limit for each user, only the files of a rank that crashes stay behind.
    changes_ = Descriptor(::inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
    // The event of a file's creation would come too early, before its maker holds it.
    ::inotify_add_watch(changes_.get(), "/dev/shm", IN_MODIFY);
    poller.add(changes_.get());
  }

  [[nodiscard]] int descriptor() const { return changes_.get(); }

  /// Files are noted as soon as they appear, because a rank that has crashed can no longer show what it held.
  void note_new_files() {
    std::array<char, 4096> events{};
    while (::read(changes_.get(), events.data(), events.size()) > 0) {
    }
    for (auto& [rank, files] : files_by_rank_) files.merge(files_held_by(rank));
  }

  /// Call it for a rank that has ended, or just before a rank is killed.
  void remove_files_of(pid_t rank) {
    auto followed = files_by_rank_.extract(rank);
    if (followed.empty()) return;
    Files& files = followed.mapped();
    files.merge(files_held_by(rank));
    for (const File& file : files) {
      // NCCL may have removed the file by itself, and another file may have its name by now.
      const bool still_exists = file_at(file.first) == file;
      if (still_exists && !inherited_.contains(file)) ::unlink(file.first.c_str());
    }
  }

 private:
  /// A path and an inode.
  using File = std::pair<std::string, ino_t>;
  using Files = std::set<File>;

  static File file_at(const std::string& path) {
    struct stat status{};
    ::stat(path.c_str(), &status);
    return {path, status.st_ino};
  }

  static Files files_held_by(pid_t process) {
    Files files;
    std::error_code ended;
    // A plain loop over the folder would throw if the process ended meanwhile.
    for (std::filesystem::directory_iterator entry(cat("/proc/", process, "/fd"), ended), end; entry != end;
         entry.increment(ended)) {
      std::error_code closed;
      const std::string path = std::filesystem::read_symlink(entry->path(), closed).string();
      if (path.starts_with("/dev/shm/nccl-")) files.insert(file_at(path));
    }
    return files;
  }

  /// The driver's program may use NCCL itself, and then every rank inherits the descriptors of its files.
  Files inherited_ = files_held_by(::getpid());
  std::map<pid_t, Files> files_by_rank_;
  Descriptor changes_;
};

}  // namespace stridecheck::detail
