// Making, connecting and destroying queue pairs and their completion queues.
#include <errno.h>
#include <stdlib.h>

#include "process.h"

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *cq_context, void *channel, int vector) {
  if (channel) return refuse(EOPNOTSUPP, "a completion queue can only be polled"), NULL;
  CompletionQueue *queue = calloc(1, sizeof *queue);
  queue->base = (struct ibv_cq){.context = context, .cq_context = cq_context, .cqe = entries};
  return &queue->base;
}

int ibv_destroy_cq(struct ibv_cq *queue) {
  if (((CompletionQueue *)queue)->queue_pairs) return refuse(EBUSY, "a queue pair still uses the completion queue");
  free(queue);
  return 0;
}

static int add_connection(int nic) {
  fabric_lock(self.fabric);
  int number = self.fabric->connection_count < MAX_CONNECTIONS ? self.fabric->connection_count++ : 0;
  if (number > 0) self.fabric->connections[number].process = self.index, self.fabric->connections[number].nic = nic;
  fabric_unlock(self.fabric);
  return number;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *wanted) {
  if (wanted->qp_type != IBV_QPT_RC || wanted->send_cq != wanted->recv_cq || wanted->srq || wanted->sq_sig_all)
    return refuse(EOPNOTSUPP, "a queue pair must be a plain reliable connection, with one completion queue"), NULL;
  if (wanted->cap.max_send_wr > QUEUE_DEPTH || wanted->cap.max_recv_wr > QUEUE_DEPTH)
    return refuse(EINVAL, "a queue holds at most QUEUE_DEPTH requests"), NULL;
  int number = add_connection(nic_of(domain->context));
  if (number == 0) return refuse(ENOMEM, "the fabric has had MAX_CONNECTIONS queue pairs"), NULL;
  QueuePair *queue_pair = calloc(1, sizeof *queue_pair);
  queue_pair->base = (struct ibv_qp){
      .context = domain->context, .qp_context = wanted->qp_context, .pd = domain, .qp_num = number,
      .send_cq = wanted->send_cq, .recv_cq = wanted->recv_cq, .qp_type = IBV_QPT_RC};
  pthread_mutex_init(&queue_pair->queue_lock, NULL);
  pthread_mutex_init(&queue_pair->copy_lock, NULL);
  queue_pair->connection = &self.fabric->connections[number];

  CompletionQueue *completions = (CompletionQueue *)wanted->send_cq;
  pthread_rwlock_wrlock(&self.objects_lock);
  queue_pair->next = self.queue_pairs, self.queue_pairs = queue_pair;
  queue_pair->next_of_its_cq = completions->queue_pairs, completions->queue_pairs = queue_pair;
  pthread_rwlock_unlock(&self.objects_lock);
  return &queue_pair->base;
}

// The first try and each retry wait 4.096 us * 2^timeout. With NCCL's defaults that comes to 34 s.
static Nanos timeout_of(const struct ibv_qp_attr *attributes) {
  return attributes->timeout == 0 ? NEVER : (4096ll << attributes->timeout % 32) * (attributes->retry_cnt + 1);
}

// A queue pair's number is unique in the fabric, so the peer's LID is not needed.
int ibv_modify_qp(struct ibv_qp *base, struct ibv_qp_attr *attributes, int mask) {
  Connection *connection = ((QueuePair *)base)->connection;
  int state = attributes->qp_state;
  if (!(mask & IBV_QP_STATE) || state != base->state + 1 || state > IBV_QPS_RTS)
    return refuse(EINVAL, "a queue pair can only go from RESET through INIT and RTR to RTS");
  if (state == IBV_QPS_RTR && attributes->dest_qp_num >= MAX_CONNECTIONS)
    return refuse(EINVAL, "the peer's queue pair is not of this fabric");
  fabric_lock(self.fabric);
  if (state == IBV_QPS_RTR) {
    connection->peer = attributes->dest_qp_num;
    connection->state = CONNECTED;
  }
  if (state == IBV_QPS_RTS) connection->timeout = timeout_of(attributes);
  fabric_unlock(self.fabric);
  base->state = state;
  return 0;
}

int ibv_query_qp(struct ibv_qp *base, struct ibv_qp_attr *attributes, int mask, struct ibv_qp_init_attr *initial) {
  const Connection *connection = ((QueuePair *)base)->connection;
  int state = connection->state == TIMED_OUT ? IBV_QPS_ERR : base->state;
  *attributes = (struct ibv_qp_attr){.qp_state = state, .dest_qp_num = connection->peer, .port_num = 1};
  *initial = (struct ibv_qp_init_attr){base->qp_context, base->send_cq, base->recv_cq, .qp_type = IBV_QPT_RC};
  return 0;
}

int ibv_destroy_qp(struct ibv_qp *base) {
  QueuePair *queue_pair = (QueuePair *)base, **place;
  pthread_rwlock_wrlock(&self.objects_lock);
  place = &self.queue_pairs;
  while (*place != queue_pair) place = &(*place)->next;
  *place = queue_pair->next;
  place = &((CompletionQueue *)base->send_cq)->queue_pairs;
  while (*place != queue_pair) place = &(*place)->next_of_its_cq;
  *place = queue_pair->next_of_its_cq;
  pthread_rwlock_unlock(&self.objects_lock);

  fabric_lock(self.fabric);
  queue_pair->connection->state = CLOSED;
  fabric_unlock(self.fabric);
  free(queue_pair);
  return 0;
}
