"""The jobs that rdma.py runs, and what is done to them. A fault's fields are those of a recording's truth.json."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Link:
    """At 0 it is cut."""

    src: int
    dst: int
    mbit: int


@dataclass(frozen=True)
class Flap:
    """The link stands still for `down` seconds in `every`."""

    src: int
    dst: int
    down: float
    every: float


@dataclass(frozen=True)
class Nic:
    node: int
    mbit: int


@dataclass(frozen=True)
class Slow:
    rank: int
    ms: int


@dataclass(frozen=True)
class Crash:
    rank: int


Fault = Link | Flap | Nic | Slow | Crash


@dataclass(frozen=True)
class Case:
    name: str
    # One of rdma_job.py's.
    workload: str
    fault: Fault | None = None
    nodes: int = 4
    ranks_per_node: int = 1
    nics_per_node: int = 1
    nic_mbit: int = 5000
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node

    @property
    def node_mbit(self) -> int:
        return self.nics_per_node * self.nic_mbit

    @property
    def is_fatal(self) -> bool:
        return isinstance(self.fault, Crash) or (isinstance(self.fault, Link) and self.fault.mbit == 0)

    @property
    def needs_node_nccl(self) -> bool:
        """Ranks of one node that are in one communicator can share a GPU only from NCCL 2.30 on."""
        return self.ranks_per_node > 1 and self.workload != "replicas"


TREE = {"NCCL_ALGO": "allreduce:tree"}
TWO_PAIRS = {"NCCL_IB_QPS_PER_CONNECTION": "2"}
FOUR_PAIRS = {"NCCL_IB_QPS_PER_CONNECTION": "4"}
TWO_PAIRS_SPLIT = TWO_PAIRS | {"NCCL_IB_SPLIT_DATA_ON_QPS": "1"}

# The rules may be tuned on these.
FIRST = [
    Case("ddp-healthy", "ddp"),
    Case("ddp-slow-link", "ddp", Link(2, 3, 2000)),
    Case("fsdp-slow-nic", "fsdp", Nic(1, 2000)),
    Case("pipeline-healthy", "pipeline"),
    Case("pipeline-slow-link", "pipeline", Link(0, 2, 1500)),
    Case("moe-healthy", "moe"),
    Case("moe-slow-link", "moe", Link(1, 2, 500)),
    Case("pairs-healthy", "ddp", variables=FOUR_PAIRS),
    Case("pairs-slow-link", "ddp", Link(0, 1, 2500), variables=FOUR_PAIRS),
    Case("fused-healthy", "fsdp", nodes=3, nics_per_node=2),
    Case("fused-slow-nic", "ddp", Nic(2, 3000), nics_per_node=2),
    Case("ddp-straggler", "ddp", Slow(2, 80)),
    Case("shared-nic-healthy", "replicas", nodes=3, ranks_per_node=2),
    Case("shared-nic-slow-link", "replicas", Link(1, 2, 1500), nodes=3, ranks_per_node=2),
    Case("hybrid-healthy", "hybrid", nodes=3, ranks_per_node=2),
    Case("hybrid-slow-nic", "hybrid", Nic(1, 2000), nodes=3, ranks_per_node=2),
    Case("ddp-flapping-link", "ddp", Flap(1, 2, 1.2, 4.2)),
    Case("ddp-cut-link", "ddp", Link(1, 2, 0)),
    Case("ddp-crash", "ddp", Crash(2)),
    Case("tree-healthy", "ddp", nodes=6, variables=TREE),
    Case("tree-slow-link", "ddp", Link(4, 0, 1000), nodes=6, variables=TREE),
    Case("pair-slow-link", "fsdp", Link(1, 0, 6000), nodes=2, nic_mbit=10000),
    Case("fsdp-five-healthy", "fsdp", nodes=5, nic_mbit=10000, variables=TWO_PAIRS_SPLIT),
    Case("split-slow-nic", "ddp", Nic(4, 3000), nodes=5, variables=TWO_PAIRS_SPLIT),
    Case("long-pipeline-slow-link", "pipeline", Link(4, 2, 2500), nodes=6),
    Case("long-pipeline-straggler", "pipeline", Slow(3, 250), nodes=6),
    Case("fused-moe-healthy", "moe", nodes=5, nics_per_node=2, variables=FOUR_PAIRS),
    Case("moe-slow-nic", "moe", Nic(3, 1000), nodes=5),
    Case("fused-slow-link", "fsdp", Link(2, 0, 4000), nodes=3, nics_per_node=2),
    Case("shared-nic-straggler", "replicas", Slow(3, 120), nodes=3, ranks_per_node=2, nic_mbit=10000),
    Case("wide-hybrid-slow-link", "hybrid", Link(0, 1, 1500), nodes=2, ranks_per_node=4),
    Case("fsdp-brief-flaps", "fsdp", Flap(2, 0, 0.3, 2.3), nodes=3),
    Case("pipeline-cut-link", "pipeline", Link(1, 3, 0)),
    Case("moe-crash", "moe", Crash(1), nodes=3),
]

# No rule may be tuned on these, so that their score says how the rules do on jobs that they have not met.
SECOND = [
    Case("pairs-tree-healthy", "ddp", nodes=5, variables=TREE | FOUR_PAIRS),
    Case("small-tree-slow-link", "ddp", Link(1, 2, 1000), variables=TREE),
    Case("tree-slow-nic", "ddp", Nic(2, 2000), nodes=5, variables=TREE),
    Case("wide-moe-healthy", "moe", nodes=6),
    Case("pairs-moe-slow-link", "moe", Link(2, 0, 600), nodes=3, variables=TWO_PAIRS),
    Case("pairs-fsdp-mild-link", "fsdp", Link(3, 0, 3250), variables=TWO_PAIRS),
    Case("pairs-pipeline-slow-nic", "pipeline", Nic(2, 2000), nodes=6, variables=FOUR_PAIRS),
    Case("fused-pipeline-healthy", "pipeline", nics_per_node=2),
    Case("fused-pair-slow-link", "ddp", Link(0, 1, 5000), nodes=2, nics_per_node=2, variables=TWO_PAIRS),
    Case("shared-nic-slow-nic", "replicas", Nic(0, 2500), nodes=3, ranks_per_node=2),
    Case("hybrid-slow-link", "hybrid", Link(2, 0, 2000), nodes=3, ranks_per_node=2),
    Case("moe-straggler", "moe", Slow(0, 100)),
    Case("pipeline-flapping-link", "pipeline", Flap(0, 2, 0.8, 3.1)),
    Case("tree-cut-link", "ddp", Link(2, 0, 0), variables=TREE),
    Case("fsdp-crash", "fsdp", Crash(0), nodes=3, variables=FOUR_PAIRS),
]
