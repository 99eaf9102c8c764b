// Posting work requests, and polling for their completions. A request that a NIC would fail later, as for a wrong key,
// is refused at once.
#include <errno.h>
#include <sys/param.h>

#include "process.h"

static int check(const QueuePair *queue_pair, const struct ibv_send_wr *request, struct ibv_sge source) {
  const Connection *connection = queue_pair->connection, *peer = &self.fabric->connections[connection->peer];
  if (queue_pair->base.state != IBV_QPS_RTS) return refuse(EINVAL, "the queue pair is not ready to send");
  if (request->opcode > IBV_WR_RDMA_WRITE_WITH_IMM || request->num_sge > 1)
    return refuse(EOPNOTSUPP, "only RDMA writes of one buffer are supported, so GPUDirect must be off");
  if (connection->posted - MIN(queue_pair->completed, connection->landed) == QUEUE_DEPTH)
    return refuse(ENOMEM, "the send queue is full");
  if (!region_covers(source.lkey, connection, source.addr, source.length, false))
    return refuse(EINVAL, "the local key does not cover the write");
  // A peer that aborts gives up its regions first. Such a write is dropped as it lands.
  uint32_t key = request->wr.rdma.rkey;
  if (!region_was_removed(key) && !region_covers(key, peer, request->wr.rdma.remote_addr, source.length, true))
    return refuse(EINVAL, "the remote key does not cover the write");
  return 0;
}

static int post_one(QueuePair *queue_pair, const struct ibv_send_wr *request) {
  struct ibv_sge source = request->num_sge > 0 ? request->sg_list[0] : (struct ibv_sge){0};
  int error = check(queue_pair, request, source);
  if (error) return error;
  queue_pair->sends[queue_pair->connection->posted % QUEUE_DEPTH] =
      (Send){request->wr_id, source.addr, source.lkey, request->send_flags & IBV_SEND_SIGNALED};
  Write write = {
      .address = request->wr.rdma.remote_addr, .key = request->wr.rdma.rkey, .length = source.length,
      .immediate = request->imm_data, .has_immediate = request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM};
  wire_post(self.fabric, queue_pair->base.qp_num, write);
  return 0;
}

int post_send(struct ibv_qp *base, struct ibv_send_wr *request, struct ibv_send_wr **refused) {
  QueuePair *queue_pair = (QueuePair *)base;
  int error = 0;
  bool is_polled_for = false;
  pthread_mutex_lock(&queue_pair->queue_lock);
  fabric_lock(self.fabric);
  for (; request && !(error = post_one(queue_pair, request)); request = request->next)
    is_polled_for = request->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  fabric_unlock(self.fabric);
  pthread_mutex_unlock(&queue_pair->queue_lock);
  if (error) return *refused = request, error;
  // NCCL stamps a chunk as sent when this returns, so data is copied later. A clear-to-send has nobody to poll for it.
  if (!is_polled_for) {
    pthread_rwlock_rdlock(&self.objects_lock);
    copy_some(queue_pair, fabric_now());
    pthread_rwlock_unlock(&self.objects_lock);
    copy_wake(&self.fabric->processes[self.fabric->connections[queue_pair->connection->peer].process]);
  }
  return 0;
}

int post_recv(struct ibv_qp *base, struct ibv_recv_wr *request, struct ibv_recv_wr **refused) {
  QueuePair *queue_pair = (QueuePair *)base;
  pthread_mutex_lock(&queue_pair->queue_lock);
  for (; request; request = request->next) {
    if (queue_pair->receives_posted - queue_pair->receives_completed == QUEUE_DEPTH) break;
    queue_pair->receives[queue_pair->receives_posted % QUEUE_DEPTH] = (Receive){.id = request->wr_id};
    queue_pair->receives_posted++;
  }
  pthread_mutex_unlock(&queue_pair->queue_lock);
  return request ? (*refused = request, refuse(ENOMEM, "the receive queue is full")) : 0;
}

// A send is complete when its acknowledgement is back. After a timeout, even unsignalled ones are reported.
static bool next_send(QueuePair *queue_pair, Nanos now, bool has_timed_out, struct ibv_wc *completion) {
  const Connection *connection = queue_pair->connection;
  while (queue_pair->completed < connection->posted) {
    uint64_t number = queue_pair->completed, sent = connection->sent;
    const Write *write = &connection->writes[number % QUEUE_DEPTH];
    bool has_left = number < sent && number < queue_pair->staged;
    bool is_acknowledged = has_left && write->arrives_at + self.fabric->latency <= now;
    if (!is_acknowledged && !has_timed_out) return false;
    const Send *send = &queue_pair->sends[number % QUEUE_DEPTH];
    int status = number < sent ? IBV_WC_SUCCESS : number == sent ? IBV_WC_RETRY_EXC_ERR : IBV_WC_WR_FLUSH_ERR;
    *completion = (struct ibv_wc){send->id, status, IBV_WC_RDMA_WRITE, .qp_num = queue_pair->base.qp_num};
    queue_pair->completed++;
    if (send->is_signalled || status != IBV_WC_SUCCESS) return true;
  }
  return false;
}

static bool next_receive(QueuePair *queue_pair, bool has_timed_out, struct ibv_wc *completion) {
  uint64_t number = queue_pair->receives_completed;
  bool is_filled = number < queue_pair->receives_filled;
  if (!is_filled && !(has_timed_out && number < queue_pair->receives_posted)) return false;
  const Receive *receive = &queue_pair->receives[number % QUEUE_DEPTH];
  *completion = (struct ibv_wc){
      receive->id, is_filled ? IBV_WC_SUCCESS : IBV_WC_WR_FLUSH_ERR, IBV_WC_RECV_RDMA_WITH_IMM,
      .byte_len = receive->length, .imm_data = receive->immediate, .wc_flags = IBV_WC_WITH_IMM,
      .qp_num = queue_pair->base.qp_num};
  queue_pair->receives_completed++;
  return true;
}

int poll_cq(struct ibv_cq *queue, int most, struct ibv_wc *completions) {
  Nanos now = fabric_now();
  fabric_catch_up(self.fabric, now);
  int count = 0;
  pthread_rwlock_rdlock(&self.objects_lock);
  for (QueuePair *each = ((CompletionQueue *)queue)->queue_pairs; each; each = each->next_of_its_cq) {
    pthread_mutex_lock(&each->queue_lock);
    bool has_timed_out = each->connection->state == TIMED_OUT;
    while (count < most && next_send(each, now, has_timed_out, &completions[count])) count++;
    while (count < most && next_receive(each, has_timed_out, &completions[count])) count++;
    pthread_mutex_unlock(&each->queue_lock);
  }
  // Copying would make a completion late.
  for (QueuePair *each = ((CompletionQueue *)queue)->queue_pairs; each && count == 0; each = each->next_of_its_cq)
    copy_some(each, now);
  pthread_rwlock_unlock(&self.objects_lock);
  return count;
}
