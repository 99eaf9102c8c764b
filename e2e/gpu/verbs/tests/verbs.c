// The built library between two processes, used as NCCL uses it: verbs FOLDER
//
// Times are checked only from below, which no load on the machine can upset.
#include <dlfcn.h>
#include <errno.h>
#include <math.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../abi.h"
#include "../fabric.h"
#include "require.h"

// Larger than a connection's buffer.
enum { MEMORY_BYTES = BUFFER_BYTES + (1 << 20), MAX_SECONDS = 60 };
// Exponents of a queue pair's timeout: 8 ms, and none.
enum { IMPATIENT = 8, PATIENT = 0 };
static const double RATE = 4e9;

typedef struct { uint32_t number, key; uint64_t address; } Address;
static struct { pthread_barrier_t barrier; Address addresses[2]; } *shared;

static Fabric *fabric;
static pid_t receiver;
static struct ibv_qp *queue_pair;
static struct ibv_mr *region;
static Address peer;
static char memory[MEMORY_BYTES];

static void meet(void) { pthread_barrier_wait(&shared->barrier); }
static char pattern(size_t offset) { return offset % 251 + 1; }

static void connect_as(int node, int timeout) {
  setenv("VERBS_NODE", node ? "1" : "0", 1);
  int count;
  struct ibv_device **devices = ibv_get_device_list(&count);
  REQUIRE(count == 1 && strcmp(devices[0]->name, "mlx5_0") == 0);
  struct ibv_pd *domain = ibv_alloc_pd(ibv_open_device(devices[0]));
  struct ibv_cq *queue = ibv_create_cq(domain->context, 64, NULL, NULL, 0);
  queue_pair = ibv_create_qp(domain, &(struct ibv_qp_init_attr){NULL, queue, queue, .qp_type = IBV_QPT_RC});
  region = ibv_reg_mr(domain, memory, sizeof memory, IBV_ACCESS_REMOTE_WRITE);
  REQUIRE(queue_pair && region->rkey != 0);
  shared->addresses[node] = (Address){queue_pair->qp_num, region->rkey, (uintptr_t)memory};
  for (size_t offset = 0; node == 0 && offset < sizeof memory; offset++) memory[offset] = pattern(offset);
  meet();
  peer = shared->addresses[1 - node];
  for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
    struct ibv_qp_attr attributes = {state, .dest_qp_num = peer.number, .timeout = timeout, .retry_cnt = 7};
    REQUIRE(ibv_modify_qp(queue_pair, &attributes, IBV_QP_STATE) == 0);
  }
  for (uint64_t id = 100; id < 104; id++)
    REQUIRE(domain->context->ops.post_recv(queue_pair, &(struct ibv_recv_wr){id}, &(struct ibv_recv_wr *){0}) == 0);
  meet();
}

// To the same offset of the peer's memory. One with an id is signalled, and has that as its immediate.
static int post(uint64_t id, size_t offset, uint32_t length) {
  struct ibv_sge source = {(uintptr_t)memory + offset, length, region->lkey};
  struct ibv_send_wr *refused, request = {id, NULL, &source, length > 0, .wr.rdma = {peer.address + offset, peer.key}};
  if (id) request.opcode = IBV_WR_RDMA_WRITE_WITH_IMM, request.send_flags = IBV_SEND_SIGNALED, request.imm_data = id;
  return queue_pair->context->ops.post_send(queue_pair, &request, &refused);
}

static bool poll_once(struct ibv_wc *completion) {
  return queue_pair->context->ops.poll_cq(queue_pair->send_cq, 1, completion);
}

static struct ibv_wc expect(uint64_t id, int status) {
  struct ibv_wc completion;
  while (!poll_once(&completion)) usleep(100);
  REQUIRE(completion.wr_id == id && completion.status == status && completion.qp_num == queue_pair->qp_num);
  return completion;
}

// The range has the sender's bytes, and nothing else was touched.
static void expect_bytes(size_t from, size_t until) {
  for (size_t offset = 0; offset < sizeof memory; offset++)
    REQUIRE(memory[offset] == (from <= offset && offset < until ? pattern(offset) : 0));
}

static void bytes_of_any_size_arrive_in_order_and_no_faster_than_the_link(bool sends) {
  enum { FIRST = 3, SECOND = FIRST + 4099, THIRD = SECOND + BUFFER_BYTES + 13 };
  if (sends) {
    fabric_set_link(fabric, 0, 1, RATE / 4);
    Nanos began = fabric_now();
    REQUIRE(!post(1, FIRST, SECOND - FIRST) && !post(0, SECOND, THIRD - SECOND) && !post(2, 0, 0));
    REQUIRE(expect(1, IBV_WC_SUCCESS).opcode == IBV_WC_RDMA_WRITE);
    expect(2, IBV_WC_SUCCESS);
    REQUIRE((fabric_now() - began) / 1e9 >= (THIRD - FIRST) * 8.0 / (RATE / 4));
    REQUIRE(fabric_bytes_carried(fabric, 0, true) == THIRD - FIRST);
  } else {
    struct ibv_wc first = expect(100, IBV_WC_SUCCESS), second = expect(101, IBV_WC_SUCCESS);
    REQUIRE(first.opcode == IBV_WC_RECV_RDMA_WITH_IMM && first.imm_data == 1 && first.byte_len == SECOND - FIRST);
    REQUIRE(second.imm_data == 2 && second.byte_len == 0);
    expect_bytes(FIRST, THIRD);
  }
}

static void a_write_lands_though_neither_end_polls(bool sends) {
  enum { BYTES = 1 << 20 };
  if (sends) return REQUIRE(!post(0, 0, BYTES));
  while (!__atomic_load_n(&memory[BYTES - 1], __ATOMIC_ACQUIRE)) usleep(100);
  expect_bytes(0, BYTES);
}

static void a_write_outside_its_regions_is_refused(bool sends) {
  if (!sends) return;
  REQUIRE(post(1, sizeof memory - 8, 9) == EINVAL);
  peer.address += 1;
  REQUIRE(post(1, sizeof memory - 8, 8) == EINVAL);
  peer.key = region->rkey;
  REQUIRE(post(1, 0, 8) == EINVAL);
}

static void memory_that_was_deregistered_is_left_alone(bool sends) {
  if (!sends) ibv_dereg_mr(region);
  meet();
  if (sends) return REQUIRE(!post(1, 0, 1 << 20));
  expect(100, IBV_WC_SUCCESS);
  expect_bytes(0, 0);
}

static void a_link_that_is_down_holds_a_write_until_it_is_back(bool sends) {
  if (sends) fabric_set_link(fabric, 0, 1, 0), REQUIRE(!post(1, 0, 64));
  meet();
  usleep(20000);
  REQUIRE(!poll_once(&(struct ibv_wc){0}));
  if (!sends) expect_bytes(0, 0);
  meet();
  if (sends) fabric_set_link(fabric, 0, 1, INFINITY);
  expect(sends ? 1 : 100, IBV_WC_SUCCESS);
  if (!sends) expect_bytes(0, 64);
}

static void a_stopped_receiver_still_acknowledges(bool sends) {
  if (!sends) return expect(100, IBV_WC_SUCCESS), expect_bytes(0, 4 << 20);
  // So that it is not stopped while it holds the lock.
  pthread_mutex_lock(&fabric->lock);
  REQUIRE(kill(receiver, SIGSTOP) == 0 && waitpid(receiver, NULL, WUNTRACED) == receiver);
  pthread_mutex_unlock(&fabric->lock);
  REQUIRE(!post(1, 0, 4 << 20));
  expect(1, IBV_WC_SUCCESS);
  kill(receiver, SIGCONT);
}

static void expect_a_timeout_that_flushes_the_rest(void) {
  Nanos began = fabric_now();
  REQUIRE(!post(0, 0, 64) && !post(2, 0, 64));
  expect(0, IBV_WC_RETRY_EXC_ERR);
  REQUIRE(fabric_now() - began >= 8 * (4096 << IMPATIENT));
  expect(2, IBV_WC_WR_FLUSH_ERR), expect(100, IBV_WC_WR_FLUSH_ERR);
}

static void a_cut_link_times_out(bool sends) {
  if (sends) fabric_set_link(fabric, 0, 1, 0), expect_a_timeout_that_flushes_the_rest();
}

static void a_dead_peer_times_out(bool sends) {
  if (!sends) raise(SIGKILL);
  while (fabric->connections[peer.number].state != CLOSED) usleep(100);
  expect_a_timeout_that_flushes_the_rest();
  exit(0);
}

static pid_t start(void) {
  pid_t child = fork();
  if (child == 0) prctl(PR_SET_PDEATHSIG, SIGKILL), alarm(MAX_SECONDS);
  return child;
}

static bool ends_well(pid_t child) {
  int status;
  return waitpid(child, &status, 0) == child && status == 0;
}

// A process joins one fabric for good, so each test has two new ones.
static void run(const char *name, void (*test)(bool sends), int timeout) {
  pid_t sender = start();
  if (sender > 0) return ends_well(sender) ? (void)0 : (fprintf(stderr, "FAILED: %s\n", name), exit(1));
  unlink("fabric");
  REQUIRE(fabric = fabric_create("fabric", 5000));
  for (int node = 0; node < 2; node++) fabric_add_nic(fabric, node, "mlx5_0", RATE);
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pthread_barrierattr_t between_processes;
  pthread_barrierattr_init(&between_processes);
  pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&shared->barrier, &between_processes, 2);
  bool sends = (receiver = start()) > 0;
  connect_as(sends ? 0 : 1, timeout);
  test(sends);
  meet();
  exit(ibv_destroy_qp(queue_pair) != 0 || (sends && !ends_well(receiver)));
}
#define RUN(test, timeout) run(#test, test, timeout), passed++

// NCCL gives up on the library if one of these lacks this version.
static void all_that_nccl_needs_is_exported(void) {
  char names[] = "get_device_list free_device_list get_device_name open_device close_device get_async_event "
                 "ack_async_event query_device query_port query_gid query_pkey query_qp alloc_pd dealloc_pd reg_mr "
                 "dereg_mr create_cq destroy_cq create_qp modify_qp destroy_qp fork_init event_type_str";
  void *library = dlopen("libibverbs.so.1", RTLD_NOW);
  for (char symbol[64], *name = strtok(names, " "); name; name = strtok(NULL, " ")) {
    snprintf(symbol, sizeof symbol, "ibv_%s", name);
    REQUIRE(dlvsym(library, symbol, "IBVERBS_1.1"));
  }
}

int main(int count, char **arguments) {
  REQUIRE(count == 2 && chdir(arguments[1]) == 0);
  setenv("VERBS_FABRIC", "fabric", 1);
  all_that_nccl_needs_is_exported();
  int passed = 1;
  RUN(bytes_of_any_size_arrive_in_order_and_no_faster_than_the_link, PATIENT);
  RUN(a_write_lands_though_neither_end_polls, PATIENT);
  RUN(a_write_outside_its_regions_is_refused, PATIENT);
  RUN(memory_that_was_deregistered_is_left_alone, PATIENT);
  RUN(a_link_that_is_down_holds_a_write_until_it_is_back, PATIENT);
  RUN(a_stopped_receiver_still_acknowledges, IMPATIENT);
  RUN(a_cut_link_times_out, IMPATIENT);
  RUN(a_dead_peer_times_out, IMPATIENT);
  printf("verbs: %d passed\n", passed);
}
