#include <fcntl.h>
#include <unistd.h>

#include <catch2/generators/catch_generators.hpp>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <stridecheck/catch2.hpp>
#include <stridecheck/ranks/rank_pool.hpp>
#include <thread>

using namespace stridecheck;
using namespace stridecheck::detail;

namespace {

/// Makes a file as NCCL does, and like NCCL keeps it open, even across an exec.
struct FileOfNccl {
  FileOfNccl() {
    if (::fallocate(descriptor.get(), 0, 0, 4096) != 0) throw Error("cannot write to /dev/shm: " + system_message());
  }

  std::string path = "/dev/shm/nccl-XXXXXX";
  Descriptor descriptor{::mkstemp(path.data())};
};

/// It makes a file in each case, as a rank does that forms a new group.
class MakesNcclFiles : public Worker {
 public:
  static std::unique_ptr<Worker> make(const RankContext& /*context*/) { return std::make_unique<MakesNcclFiles>(); }

  std::string run(std::string_view request) override {
    const std::string& path = files_.emplace_back().path;
    if (request == "return") return path;
    static_cast<void>(::write(STDOUT_FILENO, path.data(), path.size()) > 0);
    // NCCL takes far longer than this to connect.
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    if (request == "abort") std::abort();
    ::kill(::getpid(), SIGKILL);
    return "";
  }

 private:
  std::vector<FileOfNccl> files_;
};

}  // namespace

TEST_CASE("NCCL's files go with the rank that made them, however it ends, and no other file does") {
  const std::string ending = GENERATE("return", "abort", "kill");
  const FileOfNccl inherited_by_ranks;
  std::string path;
  std::optional<FileOfNccl> of_another_program;
  {
    // The ranks never touch the GPU that they are given.
    RankPool pool(Registered<MakesNcclFiles::make>::id, Device::cuda, {Gpu{"made up", 1}});
    const std::string earlier = pool.run(1, "return")[0].payload;
    of_another_program.emplace();
    CHECK(std::filesystem::exists(earlier));
    const RankReport report = pool.run(1, ending)[0];
    path = ending == "return" ? report.payload : report.output;
  }
  CAPTURE(ending, path);
  REQUIRE(path.starts_with("/dev/shm/nccl-"));
  CHECK_FALSE(std::filesystem::remove(path));
  CHECK(std::filesystem::remove(inherited_by_ranks.path));
  CHECK(std::filesystem::remove(of_another_program->path));
}
