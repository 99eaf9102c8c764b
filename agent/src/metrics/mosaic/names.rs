//! Mosaic's metrics: as Prometheus has them once a collector has added their units, and as they are pushed.

use ncclscope_metrics::Metric;

macro_rules! mosaic {
    ($($constant:ident: $kind:ident $name:literal $suffix:literal $unit:literal $help:literal;)+) => {$(
        pub(super) const $constant: Metric = Metric::$kind(concat!("nccl_profiler_", $name, $suffix), $help)
            .pushed_as(concat!("nccl_profiler_", $name), $unit);
    )+};
}

mosaic! {
    COLLECTIVE_BYTES: counter "collective_bytes" "_total" "bytes" "Bytes of collectives";
    COLLECTIVE_COUNT: histogram "collective_count" "" "count" "Collectives in a window";
    COLLECTIVE_TIME: histogram "collective_time" "_microseconds" "us" "A window's mean time of a collective";
    COLLECTIVE_TRANSFERS: histogram "collective_num_transfers" "_count" "count" "A window's mean transfers in a collective";
    COLLECTIVE_TRANSFER_SIZE: histogram "collective_transfer_size" "_bytes" "bytes" "A window's mean size of those transfers";
    COLLECTIVE_TRANSFER_TIME: histogram "collective_transfer_time" "_microseconds" "us" "A window's mean time of those transfers";
    P2P_BYTES: histogram "p2p_bytes" "" "bytes" "A window's mean size of a send";
    P2P_TIME: histogram "p2p_time" "_microseconds" "us" "A window's mean time of a send";
    P2P_TRANSFERS: histogram "p2p_num_transfers" "_count" "count" "A window's mean transfers in a send";
    P2P_TRANSFER_SIZE: histogram "p2p_transfer_size" "_bytes" "bytes" "A window's mean size of those transfers";
    P2P_TRANSFER_TIME: histogram "p2p_transfer_time" "_microseconds" "us" "A window's mean time of those transfers";
    RANK_BYTES: counter "rank_bytes" "_total" "bytes" "Bytes sent to a peer";
    RANK_RATE: histogram "rank_rate" "_MB_per_second" "MB/s" "A window's rate to a peer, as the sender sees it";
    RANK_LATENCY: histogram "rank_latency" "_microseconds" "us" "A window's latency to a peer, by regression";
    TRANSFER_SIZE: histogram "transfer_size" "_bytes" "bytes" "A window's mean size of a channel's transfers";
    TRANSFER_TIME: histogram "transfer_time" "_microseconds" "us" "A window's mean time of a channel's transfers";
    TRANSFER_LATENCY: histogram "transfer_latency" "_microseconds" "us" "A window's latency of a channel, by regression";
}
