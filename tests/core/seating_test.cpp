#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <set>
#include <stridecheck/ranks/seating.hpp>
#include <stridecheck/run/options.hpp>
#include <stridecheck/support/resources.hpp>

using namespace stridecheck;
using namespace stridecheck::detail;
using Catch::Matchers::ContainsSubstring;

TEST_CASE("with enough GPUs each rank has its own, and NCCL's settings are left alone") {
  for (const int gpus : {4, 8}) {
    const Seating seating = seat_ranks(4, Device::cuda, {lone_host(gpus)});
    int rank = 0;
    for (const Seat& seat : seating.seats) {
      CHECK(seat.gpu == rank++);
      CHECK(seat.environment.empty());
    }
    CHECK(seating.description == "4 ranks, one GPU each");
  }
}

TEST_CASE("with too few GPUs ranks share them evenly, as different hosts on loopback, and the report says so") {
  const Seating seating = seat_ranks(5, Device::cuda, {lone_host(2)});
  std::vector<int> gpus;
  std::set<std::string> hosts;
  for (const Seat& seat : seating.seats) {
    gpus.push_back(seat.gpu);
    hosts.insert(seat.environment.at("NCCL_HOSTID"));
    CHECK(seat.environment.at("NCCL_SOCKET_IFNAME") == "lo");
    CHECK(seat.environment.at("NCCL_NET") == "Socket");
  }
  CHECK(gpus == std::vector{0, 1, 0, 1, 0});
  CHECK(hosts.size() == 5);
  CHECK_THAT(seating.description, ContainsSubstring("5 ranks share 2 GPUs"));
}

TEST_CASE("ranks that cannot see each other's GPUs are different hosts to NCCL, and the report says so") {
  // Under srun --gpus-per-task=1 each process has a GPU 0 of its own.
  const Host first{"a", "first", "eth0", {"a0"}};
  const Host neighbour{"a", "first", "eth0", {"a1"}};
  const Seating seating = seat_ranks(2, Device::cuda, {first, neighbour});
  CHECK(seating.seats[1].host == 1);
  CHECK(seating.seats[1].gpu == 0);
  CHECK(seating.seats[0].environment.at("NCCL_HOSTID") != seating.seats[1].environment.at("NCCL_HOSTID"));
  CHECK_THAT(seating.description, ContainsSubstring("one GPU each over NCCL's socket transport") &&
                                      ContainsSubstring("until each process sees all of its host's GPUs"));

  const Host elsewhere{"b", "second", "eth0", {"b0"}};
  const Seating apart = seat_ranks(2, Device::cuda, {first, neighbour, elsewhere});
  CHECK(apart.description == "2 ranks, one GPU each; across 2 hosts: a, b");
  CHECK_FALSE(apart.seats[0].environment.contains("NCCL_HOSTID"));
}

TEST_CASE("a missing GPU is an error, never a run on the CPU") {
  CHECK_THROWS_AS(seat_ranks(2, Device::cuda, {lone_host(0)}), Error);
  CHECK_THROWS_WITH(require_gpus(1, 2), ContainsSubstring("needs 2 GPUs and 1"));
  CHECK(choose_device({.require_gpus = 2}, "safe", std::nullopt, 0) == Device::cuda);
  CHECK_THROWS_AS(choose_device({.device = Device::cuda}, "gloo", Device::cpu, 8), Error);
  CHECK(choose_device({}, "safe", std::nullopt, 1) == Device::cuda);
  CHECK(seat_ranks(2, Device::cpu, {lone_host(8)}).seats[1].gpu == -1);
}

TEST_CASE("jobs and spare groups fit the cores and the GPU's memory") {
  const Capacity laptop{.cores = 2, .host_gibibytes = 16};
  CHECK(laptop.jobs(2) == 2);
  CHECK(laptop.jobs(3) == 1);
  CHECK(laptop.spares(2, 2) == 0);
  Capacity server{.cores = 16, .host_gibibytes = 128, .gpus = 1, .gpu_gibibytes = 80};
  CHECK(server.jobs(2) == 4);
  CHECK(server.spares(2, 1) == 4);
  CHECK(server.spares(2, 4) == 4);
  server.gpu_gibibytes = 16;
  CHECK(server.jobs(2) == 1);
  CHECK(server.spares(2, 1) == 1);
  CHECK(server.spares(3, 1) == 0);
  CHECK(Capacity{.cores = 16, .host_gibibytes = 128}.jobs(2) == 8);
  CHECK(Capacity{.cores = 16, .host_gibibytes = 128, .model_gibibytes = 8}.jobs(2) == 1);
}

TEST_CASE("where the GPUs suffice, each job has its own") {
  const Capacity machine{.cores = 64, .host_gibibytes = 512, .gpus = 8, .gpu_gibibytes = 80};
  REQUIRE(machine.jobs(2) == 4);
  CHECK(machine.jobs(3) == 2);
  CHECK(gpus_of_lane(3, 2, "") == "6,7");
  CHECK(gpus_of_lane(1, 2, "7,GPU-ab,5,3") == "5,3");
  CHECK(Capacity{.gpus = 8, .is_one_host = false}.lanes(2) == 1);
}

TEST_CASE("the cores that count are those that the process is bound to") {
  cpu_set_t before;
  ::sched_getaffinity(0, sizeof before, &before);
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(static_cast<std::size_t>(::sched_getcpu()), &one);
  ::sched_setaffinity(0, sizeof one, &one);
  const int cores = usable_cores();
  ::sched_setaffinity(0, sizeof before, &before);
  CHECK(cores == 1);
}

TEST_CASE("ranks spread over machines before GPUs, and share no GPU while another is free") {
  const auto seats = [](int world, Device device, const std::vector<Host>& hosts) {
    std::vector<std::string> places;
    for (const Seat& seat : seat_ranks(world, device, hosts).seats) places.push_back(cat(seat.host, ':', seat.gpu));
    return join(places, " ");
  };
  const Host a{"a", "first", "eth0", {"a0", "a1"}};
  const Host b{"b", "second", "ib0", {"b0", "b1"}};
  CHECK(seats(2, Device::cuda, {a, a, b, b}) == "0:0 2:0");
  CHECK(seats(4, Device::cuda, {a, a, b, b}) == "0:0 0:1 2:0 2:1");
  CHECK(seats(3, Device::cpu, {a, a, b}) == "0:-1 0:-1 2:-1");

  const Seating crowded = seat_ranks(5, Device::cuda, {a, b});
  CHECK(crowded.seats.back().environment.at("NCCL_SOCKET_IFNAME") == "ib0");
  CHECK(crowded.seats.front().environment.at("GLOO_SOCKET_IFNAME") == "eth0");
  CHECK_THAT(crowded.description, ContainsSubstring("share 4 GPUs") && ContainsSubstring("across 2 hosts: a, b"));
  CHECK_THROWS_WITH(seat_ranks(2, Device::cuda, {a, {"c", "third"}}), ContainsSubstring("host c has no GPU"));
}
