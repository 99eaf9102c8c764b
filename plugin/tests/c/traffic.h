// The callbacks of one all-reduce across nodes, in NCCL's order. To wrap each of them, redefine CALL
// and all_reduce, and include this again.
#include "nccl.h"

#ifndef CALL
#define CALL(call) call
enum { CHANNELS = 2, STEPS_EACH_WAY = 8, STEP_BYTES = 512 << 10 };
#endif

// Each send is offered to the network `offers` times: once on sockets, and over RDMA until the receiver is ready.
static inline void all_reduce(const Profiler *p, void *context, uint64_t sequence, int offers) {
  void *api, *call, *group, *coll, *kernel, *sending, *receiving, *send, *receive;
  uint64_t size = STEP_BYTES, timer = sequence * 1000;
  Descriptor d = {.type = GROUP_API};
  CALL(p->startEvent(context, &api, &d));
  d = (Descriptor){.type = COLL_API, .parentObj = api, .api = {"AllReduce", 1 << 20, "ncclFloat32"}};
  CALL(p->startEvent(context, &call, &d));
  d.type = GROUP;
  CALL(p->startEvent(context, &group, &d));
  d = (Descriptor){.type = COLL, .parentObj = call, .coll = {
      .seqNumber = sequence, .func = "AllReduce", .count = 1 << 20, .datatype = "ncclFloat32", .algo = "RING",
      .proto = "SIMPLE", .parentGroup = group}};
  CALL(p->startEvent(context, &coll, &d));
  void *enqueued[] = {call, coll, group, api};
  for (int index = 0; index < 4; index++)
    if (enqueued[index]) CALL(p->stopEvent(enqueued[index]));

  for (int channel = 0; channel < CHANNELS; channel++) {
    d.type = KERNEL_CH, d.parentObj = coll, d.kernelCh.pTimer = timer++;
    CALL(p->startEvent(context, &kernel, &d));
    d.type = PROXY_OP, d.proxyOp.channelId = channel, d.proxyOp.peer = 1, d.proxyOp.isSend = 1;
    CALL(p->startEvent(context, &sending, &d));
    d.proxyOp.isSend = 0;
    CALL(p->startEvent(context, &receiving, &d));
    CALL(p->recordEventState(sending, IN_PROGRESS, &size));
    CALL(p->recordEventState(receiving, IN_PROGRESS, &size));
    for (int step = 0; step < STEPS_EACH_WAY; step++) {
      d.type = PROXY_STEP, d.proxyStep.step = step, d.parentObj = receiving;
      CALL(p->startEvent(context, &receive, &d));
      CALL(p->recordEventState(receive, RECV_WAIT, &size));
      d.parentObj = sending;
      CALL(p->startEvent(context, &send, &d));
      CALL(p->recordEventState(send, SEND_GPU_WAIT, &size));
      for (int offer = 0; offer < offers; offer++) CALL(p->recordEventState(send, SEND_PEER_WAIT, &size));
      CALL(p->recordEventState(send, SEND_WAIT, &size));
      CALL(p->stopEvent(send));
      CALL(p->recordEventState(receive, RECV_FLUSH_WAIT, &size));
      CALL(p->recordEventState(receive, RECV_GPU_WAIT, &size));
      CALL(p->stopEvent(receive));
    }
    CALL(p->stopEvent(sending));
    CALL(p->stopEvent(receiving));
    CALL(p->recordEventState(kernel, KERNEL_STOP, &timer));
    CALL(p->stopEvent(kernel));
  }
}
