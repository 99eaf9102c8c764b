// When writes arrive, on a virtual clock: wire FOLDER
#include <math.h>
#include <unistd.h>

#include "../fabric.h"
#include "require.h"

// A NIC carries a byte a nanosecond, so that sizes read as times.
enum { NICS = 4, LATENCY = 5, TIMEOUT = 100000 };
static Fabric *fabric;

static int join(int from, int to) {
  int out = fabric->connection_count++, back = fabric->connection_count++;
  fabric->connections[out] = (Connection){.nic = from, .peer = back, .state = CONNECTED, .timeout = TIMEOUT};
  fabric->connections[back] = (Connection){.nic = to, .peer = out, .state = CONNECTED, .timeout = TIMEOUT};
  return out;
}

static int post(int connection, Nanos at, uint32_t bytes) {
  wire_run_until(fabric, at);
  wire_post(fabric, connection, (Write){.length = bytes});
  wire_share(fabric);
  return connection;
}

static void set_rate(Capacity *capacity, Nanos at, double rate) {
  wire_run_until(fabric, at);
  capacity->rate = rate;
  wire_share(fabric);
}

// When its last byte left, however late anyone looks.
static Nanos sent_at(int number, uint64_t write) {
  wire_run_until(fabric, 100 * TIMEOUT);
  const Connection *connection = &fabric->connections[number];
  return write < connection->sent ? connection->writes[write].arrives_at - LATENCY : NEVER;
}

static void writes_queue_in_order_and_an_idle_wire_saves_nothing_up(void) {
  int connection = join(0, 1);
  post(connection, 0, 1000), post(connection, 10, 0), post(connection, 20, 500), post(connection, 9000, 300);
  REQUIRE(sent_at(connection, 0) == 1000 && sent_at(connection, 1) == 1000 && sent_at(connection, 2) == 1500);
  REQUIRE(sent_at(connection, 3) == 9300);
  REQUIRE(fabric->nics[0].out.bytes_carried == 1800 && fabric->nics[1].in.bytes_carried == 1800);
  REQUIRE(fabric->nics[0].in.bytes_carried == 0);
}

static void connections_share_their_nic_but_not_with_its_other_direction(void) {
  int brief = post(join(0, 1), 0, 1000), long_one = post(join(0, 2), 0, 3000), back = post(join(1, 0), 0, 1000);
  REQUIRE(sent_at(brief, 0) == 2000 && sent_at(long_one, 0) == 4000 && sent_at(back, 0) == 1000);
}

static void senders_share_their_receiver(void) {
  int first = post(join(1, 0), 0, 1000), second = post(join(2, 0), 0, 1000), third = post(join(3, 0), 0, 1000);
  REQUIRE(sent_at(first, 0) == 3000 && sent_at(second, 0) == 3000 && sent_at(third, 0) == 3000);
}

static void a_slow_link_leaves_the_rest_of_its_nic_to_others(void) {
  set_rate(&fabric->links[0][1], 0, 0.25);
  int slow = post(join(0, 1), 0, 1000), other = post(join(0, 2), 0, 1500), back = post(join(1, 0), 0, 1000);
  REQUIRE(sent_at(slow, 0) == 4000 && sent_at(other, 0) == 2000 && sent_at(back, 0) == 1000);
}

static void a_nic_that_slows_does_so_within_a_write(void) {
  int connection = post(join(0, 1), 0, 1000);
  set_rate(&fabric->nics[1].in, 600, 0.1);
  REQUIRE(sent_at(connection, 0) == 4600);
}

static void flaps_delay_a_write_and_do_not_add_up_to_a_timeout(void) {
  int connection = post(join(0, 1), 0, 1000), down = TIMEOUT - 100;
  for (int flap = 0; flap < 3; flap++) {
    set_rate(&fabric->links[0][1], flap * TIMEOUT + 100, 0);
    set_rate(&fabric->links[0][1], flap * TIMEOUT + 100 + down, INFINITY);
  }
  REQUIRE(sent_at(connection, 0) == 1000 + 3 * down);
}

static void a_cut_link_times_out_in_both_directions_and_spares_the_others(void) {
  set_rate(&fabric->links[0][1], 0, 0);
  int there = post(join(0, 1), 50, 1000), back = post(join(1, 0), 50, 0), other = post(join(0, 2), 50, 1000);
  wire_run_until(fabric, 50 + TIMEOUT - 1);
  REQUIRE(fabric->connections[there].state == CONNECTED);
  wire_run_until(fabric, 50 + TIMEOUT);
  REQUIRE(fabric->connections[there].state == TIMED_OUT && fabric->connections[back].state == TIMED_OUT);
  set_rate(&fabric->links[0][1], 2 * TIMEOUT, INFINITY);
  REQUIRE(sent_at(there, 0) == NEVER && sent_at(back, 0) == NEVER && sent_at(other, 0) == 1050);
}

int main(int count, char **arguments) {
  void (*tests[])(void) = {
      writes_queue_in_order_and_an_idle_wire_saves_nothing_up,
      connections_share_their_nic_but_not_with_its_other_direction,
      senders_share_their_receiver,
      a_slow_link_leaves_the_rest_of_its_nic_to_others,
      a_nic_that_slows_does_so_within_a_write,
      flaps_delay_a_write_and_do_not_add_up_to_a_timeout,
      a_cut_link_times_out_in_both_directions_and_spares_the_others,
  };
  REQUIRE(count == 2 && chdir(arguments[1]) == 0);
  for (size_t test = 0; test < sizeof tests / sizeof *tests; test++) {
    REQUIRE((fabric = fabric_create("fabric", LATENCY)) && unlink("fabric") == 0);
    for (int nic = 0; nic < NICS; nic++) fabric_add_nic(fabric, nic, "mlx5_0", 8e9);
    tests[test]();
  }
  printf("wire: %zu passed\n", sizeof tests / sizeof *tests);
}
