#pragma once

#include <dlfcn.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <memory>
#include <stridecheck/ranks/channel.hpp>
#include <stridecheck/ranks/control_link.hpp>
#include <stridecheck/ranks/open_nccl_group.hpp>
#include <stridecheck/ranks/signature.hpp>
#include <stridecheck/ranks/worker.hpp>
#include <stridecheck/support/json.hpp>
#include <stridecheck/support/text.hpp>
#include <string>
#include <utility>

namespace stridecheck::detail {

/// Sends word of a crash before the process's sockets close. Peers fail as soon as those do, and may be gone
/// before the culprit is, so the order of exits would not show who failed first.
class LastWords {
 public:
  static void arrange(int socket) {
    socket_ = socket;
    owner_ = ::getpid();
    // The first backtrace loads a library, which a signal handler could not do safely.
    void* frame = nullptr;
    ::backtrace(&frame, 1);
    struct sigaction action{};
    action.sa_flags = static_cast<int>(SA_RESETHAND);
    action.sa_handler = [](int signal) {
      say(signal);
      static_cast<void>(std::raise(signal));
    };
    for (const int signal : {SIGSEGV, SIGABRT, SIGBUS, SIGFPE, SIGILL}) sigaction(signal, &action, nullptr);
    // Static destructors belong to the driver's program and may block on a group that is still alive.
    ::on_exit(
        [](int status, void* /*unused*/) {
          say(0);
          ::_exit(status);
        },
        nullptr);
  }

 private:
  static void say(int signal) {
    if (::getpid() != owner_) return;
    struct {
      FrameHeader header;
      std::int32_t signal;
      std::array<char, 400> place;
    } frame{{Message::dying, 0, 0, sizeof(std::int32_t)}, signal, {}};
    if (signal != 0) frame.header.size += static_cast<std::uint32_t>(write_crash_place(frame.place));
    ::send(socket_, &frame, sizeof frame.header + frame.header.size, MSG_NOSIGNAL | MSG_DONTWAIT);
  }

  static inline int socket_ = -1;
  static inline pid_t owner_ = 0;
};

/// LLVM's OpenMP keeps a file per process, and only a clean exit removes it.
inline void remove_openmp_file(pid_t pid) {
  ::unlink(cat("/dev/shm/__KMP_REGISTERED_LIB_", pid, '_', ::getuid()).c_str());
}

/// A forked process makes its file at the first call into OpenMP. So that call is made here, and the file is removed.
inline void start_openmp_without_its_file() {
  if (void* first_call = ::dlsym(RTLD_DEFAULT, "omp_get_max_threads")) reinterpret_cast<int (*)()>(first_call)();
  remove_openmp_file(::getpid());
}

struct RankEnds {
  Descriptor cases;
  Descriptor control;
  Descriptor output;
};

inline std::string current_exception_text() {
  try {
    throw;
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "an exception that is not a std::exception";
  }
}

inline void prepare_rank_process(const RankEnds& ends, const Json& environment, pid_t agent) {
  ::setpgid(0, 0);
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != agent) ::_exit(EXIT_FAILURE);
  ::prctl(PR_SET_NAME, "stridecheck-rnk");
  const rlimit no_core_files{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core_files);
  // Without wake-up preemption a round trip on busy cores takes half as long.
  const sched_param no_priority{};
  ::sched_setscheduler(0, SCHED_BATCH, &no_priority);
  sigset_t none;
  sigemptyset(&none);
  ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
  ::dup2(ends.output.get(), STDOUT_FILENO);
  ::dup2(ends.output.get(), STDERR_FILENO);
  static_cast<void>(std::setvbuf(stdout, nullptr, _IONBF, 0));
  for (const auto& item : environment.items()) ::setenv(item.key().c_str(), item.value().get<std::string>().c_str(), 1);
  LastWords::arrange(ends.control.get());
}

/// Gloo ends a process from a thread of its own when the ranks' sizes differ. The rank's record then says where.
inline void send_record_on_terminate(ControlLink& link) {
  static ControlLink* const of_rank = &link;
  static const std::terminate_handler usual = std::get_terminate();
  std::set_terminate([] {
    of_rank->send_last_record();
    usual();
  });
}

/// Call it in a handler. It ends the process if the worker is past use.
inline Frame frame_for_current_exception(Worker* worker) {
  const std::string text = current_exception_text();
  if (worker != nullptr && worker->is_broken()) {
    static_cast<void>(std::fprintf(stderr, "%s\n", text.c_str()));
    std::abort();
  }
  const std::string type = demangled(abi::__cxa_current_exception_type()->name());
  return {.kind = Message::error, .payload = text + '\0' + exception_signature(type, text)};
}

/// The life of a forked rank. It stays alive after an error, so that its peers see no closed connection, and so that
/// shrinking needs no new ranks.
[[noreturn]] inline void run_rank(RankEnds ends, const Json& group, std::uint32_t rank, pid_t agent) {
  const Json& seat = group["seats"][rank];
  // This comes before the rank's life is tied to the agent's, since a killed agent removes no file.
  start_openmp_without_its_file();
  prepare_rank_process(ends, seat["environment"], agent);
  Channel cases(std::move(ends.cases));
  ControlLink link(std::move(ends.control), rank);
  send_record_on_terminate(link);
  CollectiveLog::instance().set_world(static_cast<int>(group["seats"].size()));
  std::unique_ptr<Worker> worker;
  try {
    const auto make = Registry::instance().factories.at(group["worker"].get<std::size_t>());
    worker = make({static_cast<int>(rank), static_cast<int>(group["seats"].size()), seat["gpu"].get<int>(), &link});
    link.answer_probes_with([&worker] { return worker->progress(); });
    cases.send({.kind = Message::ready});
  } catch (...) {
    cases.send(frame_for_current_exception(nullptr));
  }
  while (const auto request = cases.receive()) {
    if (!worker) continue;
    CollectiveLog::instance().clear();
    try {
      cases.send({.kind = Message::result, .payload = worker->run(request->payload)});
    } catch (...) {
      const Frame error = frame_for_current_exception(worker.get());
      if (seat["gpu"].get<int>() >= 0) tell_of_open_nccl_group();
      cases.send(error);
    }
  }
  ::_exit(EXIT_SUCCESS);
}

}  // namespace stridecheck::detail
