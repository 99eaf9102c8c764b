// When each write arrives. A connection sends its writes in order, and busy connections get max-min fair shares of
// the sending NIC, the link and the receiving NIC. That gives queues and incast, but no packets, loss or head-of-line
// blocking.
#include <math.h>

#include "fabric.h"

enum { HOPS = 3 };
typedef struct { Capacity *hops[HOPS]; } Path;

static Connection *busy(Fabric *fabric, int index) { return &fabric->connections[fabric->busy[index]]; }

static Path path_of(Fabric *fabric, const Connection *connection) {
  int from = connection->nic, to = fabric->connections[connection->peer].nic;
  return (Path){{&fabric->nics[from].out, &fabric->links[from][to], &fabric->nics[to].in}};
}

// Acknowledgements need the way back, so a link that is cut in one direction carries nothing in either.
static bool is_answered(Fabric *fabric, const Connection *connection) {
  const Connection *peer = &fabric->connections[connection->peer];
  if (peer->state != CONNECTED) return false;
  Path there = path_of(fabric, connection), back = path_of(fabric, peer);
  for (int hop = 0; hop < HOPS; hop++)
    if (there.hops[hop]->rate == 0 || back.hops[hop]->rate == 0) return false;
  return true;
}

static double fair_share(Path path) {
  double share = INFINITY;
  for (int hop = 0; hop < HOPS; hop++) share = fmin(share, path.hops[hop]->spare_rate / path.hops[hop]->claims);
  return share;
}

// The connection with the least fair share takes it, and what it leaves is the others' to share.
static void give_rates(Fabric *fabric, Connection **claimants, int count) {
  for (int index = 0; index < count; index++) {
    Path path = path_of(fabric, claimants[index]);
    for (int hop = 0; hop < HOPS; hop++) path.hops[hop]->spare_rate = path.hops[hop]->rate, path.hops[hop]->claims = 0;
  }
  for (int index = 0; index < count; index++)
    for (int hop = 0; hop < HOPS; hop++) path_of(fabric, claimants[index]).hops[hop]->claims++;
  while (count > 0) {
    double least = INFINITY;
    for (int index = 0; index < count; index++) least = fmin(least, fair_share(path_of(fabric, claimants[index])));
    for (int index = count - 1; index >= 0; index--) {
      Path path = path_of(fabric, claimants[index]);
      if (fair_share(path) > least * (1 + 1e-9)) continue;
      claimants[index]->rate = least;
      for (int hop = 0; hop < HOPS; hop++) path.hops[hop]->spare_rate -= least, path.hops[hop]->claims--;
      claimants[index] = claimants[--count];
    }
  }
}

static Nanos due_at(Connection *connection, Nanos now) {
  if (connection->rate > 0) {
    connection->stalled_since = NEVER;
    return now + llround(fmax(connection->bytes_left, 0) / connection->rate);
  }
  if (connection->stalled_since == NEVER) connection->stalled_since = now;
  return connection->timeout == NEVER ? NEVER : connection->stalled_since + connection->timeout;
}

void wire_share(Fabric *fabric) {
  Connection *claimants[MAX_CONNECTIONS];
  int count = 0;
  for (int index = fabric->busy_count - 1; index >= 0; index--) {
    Connection *connection = busy(fabric, index);
    connection->rate = 0;
    if (connection->state != CONNECTED || connection->sent == connection->posted)
      fabric->busy[index] = fabric->busy[--fabric->busy_count];
    else if (is_answered(fabric, connection))
      claimants[count++] = connection;
  }
  give_rates(fabric, claimants, count);
  Nanos next = NEVER;
  for (int index = 0; index < fabric->busy_count; index++) {
    Connection *connection = busy(fabric, index);
    connection->due_at = due_at(connection, fabric->clock);
    if (connection->due_at < next) next = connection->due_at;
  }
  fabric->next_event_at = next;
}

static void carry_until(Fabric *fabric, Nanos until) {
  for (int index = 0; index < fabric->busy_count; index++) {
    Connection *connection = busy(fabric, index);
    double bytes = fmin(connection->rate * (until - fabric->clock), connection->bytes_left);
    connection->bytes_left -= bytes;
    for (int hop = 0; hop < HOPS; hop++) path_of(fabric, connection).hops[hop]->bytes_carried += bytes;
  }
  fabric->clock = until;
}

static void finish_write(Fabric *fabric, Connection *connection) {
  connection->writes[connection->sent % QUEUE_DEPTH].arrives_at = fabric->clock + fabric->latency;
  connection->sent++;
  connection->bytes_left = connection->writes[connection->sent % QUEUE_DEPTH].length;
}

void wire_run_until(Fabric *fabric, Nanos until) {
  while (fabric->next_event_at <= until) {
    carry_until(fabric, fabric->next_event_at);
    for (int index = 0; index < fabric->busy_count; index++) {
      Connection *connection = busy(fabric, index);
      if (connection->due_at > fabric->clock) continue;
      if (connection->rate > 0) finish_write(fabric, connection);
      else connection->state = TIMED_OUT;
    }
    wire_share(fabric);
  }
  carry_until(fabric, until);
}

void wire_post(Fabric *fabric, int number, Write write) {
  Connection *connection = &fabric->connections[number];
  if (connection->state == CONNECTED && connection->sent == connection->posted) {
    connection->bytes_left = write.length, connection->stalled_since = NEVER;
    fabric->busy[fabric->busy_count++] = number;
  }
  connection->writes[connection->posted % QUEUE_DEPTH] = write;
  connection->posted++;
}
