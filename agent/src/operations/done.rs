//! An operation that is over, in the terms of NCCL and of nccl-tests.

use ncclscope_journal::{Algorithm, CopyFunction, Protocol};
use ncclscope_protocol::Function;

use super::Shape;

pub(crate) struct Done {
    pub(crate) function: Function,
    pub(crate) bytes: u64,
    pub(crate) nanos: Option<i64>,
    pub(super) ranks: u32,
    pub(crate) method: Method,
    pub(crate) details: OperationDetails,
}

/// What only metrics need of it.
#[derive(Default)]
pub(crate) struct OperationDetails {
    pub(crate) communicator: u64,
    pub(crate) ended: Option<i64>,
    pub(crate) last_transfer: Option<i64>,
    /// 0 if its kernel was not reported.
    pub(crate) channels: u32,
    pub(crate) chunks_sent: u32,
    /// How many messages, and their bytes.
    pub(crate) sent: (u32, u64),
    pub(crate) received: (u32, u64),
    /// The first peer that it sent to.
    pub(crate) receiver: Option<u32>,
}

/// How NCCL ran it, as far as it says.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Method {
    pub(crate) algorithm: Option<&'static str>,
    pub(crate) protocol: Option<&'static str>,
}

impl Done {
    /// `share` is what each rank gives or gets. NCCL reports no time for these.
    pub(super) fn by_copy_engines(
        communicator: u64,
        function: CopyFunction,
        share: u64,
        Shape { ranks, .. }: Shape,
    ) -> Self {
        let function = match function {
            CopyFunction::AllGather => Function::AllGather,
            CopyFunction::AllToAll => Function::AllToAll,
            CopyFunction::Gather => Function::Gather,
            CopyFunction::Scatter => Function::Scatter,
            CopyFunction::Other => Function::Other,
        };
        let bytes = if function == Function::Other { share } else { share.saturating_mul(ranks.into()) };
        Self {
            function,
            bytes,
            nanos: None,
            ranks,
            method: Method { algorithm: Some("COPY_ENGINE"), protocol: None },
            details: OperationDetails { communicator, ..OperationDetails::default() },
        }
    }

    pub(crate) fn seconds(&self) -> Option<f64> {
        self.nanos.map(|nanos| nanos as f64 / 1e9)
    }

    pub(crate) fn bus_bytes(&self) -> f64 {
        self.bytes as f64 * self.bus_factor()
    }

    /// The call's count times its datatype's size, which is what other profilers call its size.
    pub(crate) fn bytes_as_called(&self) -> u64 {
        let is_in_shares = matches!(self.function, Function::AllGather | Function::ReduceScatter);
        self.bytes / if is_in_shares { u64::from(self.ranks.max(1)) } else { 1 }
    }

    /// What nccl-tests multiplies the algorithm bandwidth by to get the bus bandwidth.
    pub(crate) fn bus_factor(&self) -> f64 {
        use Function::{AllGather, AllReduce, AllToAll, Gather, ReduceScatter, Scatter};
        let others_share = 1.0 - 1.0 / f64::from(self.ranks.max(1));
        match self.function {
            AllReduce => 2.0 * others_share,
            AllGather | ReduceScatter | AllToAll | Gather | Scatter => others_share,
            _ => 1.0,
        }
    }
}

impl Method {
    pub(super) fn of(plan: Option<(Algorithm, Protocol)>) -> Self {
        let Some((algorithm, protocol)) = plan else { return Self::default() };
        Self {
            algorithm: match algorithm {
                Algorithm::Ring => Some("RING"),
                Algorithm::Tree => Some("TREE"),
                Algorithm::CollnetDirect => Some("COLLNET_DIRECT"),
                Algorithm::CollnetChain => Some("COLLNET_CHAIN"),
                Algorithm::Nvls => Some("NVLS"),
                Algorithm::NvlsTree => Some("NVLS_TREE"),
                Algorithm::Pat => Some("PAT"),
                Algorithm::Unknown => None,
            },
            protocol: match protocol {
                Protocol::Simple => Some("SIMPLE"),
                Protocol::Ll => Some("LL"),
                Protocol::Ll128 => Some("LL128"),
                Protocol::Unknown => None,
            },
        }
    }
}
