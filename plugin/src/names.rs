//! NCCL's spellings of functions, datatypes, algorithms and protocols.

use ncclscope_journal::{Algorithm, CopyFunction, Function, Protocol};

#[inline(always)]
pub(crate) fn function(name: &[u8]) -> Function {
    match name {
        b"AllReduce" => Function::AllReduce,
        b"AllGather" => Function::AllGather,
        b"ReduceScatter" => Function::ReduceScatter,
        b"Broadcast" => Function::Broadcast,
        b"Reduce" => Function::Reduce,
        _ => Function::Other,
    }
}

#[inline(always)]
pub(crate) fn copy_function(name: &[u8]) -> CopyFunction {
    match name {
        b"AllGather" => CopyFunction::AllGather,
        b"AlltoAll" => CopyFunction::AllToAll,
        b"Gather" => CopyFunction::Gather,
        b"Scatter" => CopyFunction::Scatter,
        _ => CopyFunction::Other,
    }
}

/// `count` elements of a datatype, in bytes.
#[inline(always)]
pub(crate) fn bytes(count: usize, datatype: &[u8]) -> u64 {
    let size = match datatype {
        [.., b'6', b'4'] => 8,
        [.., b'3', b'2'] => 4,
        [.., b'1', b'6'] => 2,
        // The 8-bit types, among them uint8, which NCCL calls "Unknown".
        _ => 1,
    };
    (count as u64).saturating_mul(size)
}

#[inline(always)]
pub(crate) fn algorithm(name: &[u8]) -> Algorithm {
    match name {
        b"RING" => Algorithm::Ring,
        b"TREE" => Algorithm::Tree,
        b"COLLNET_DIRECT" => Algorithm::CollnetDirect,
        b"COLLNET_CHAIN" => Algorithm::CollnetChain,
        b"NVLS" => Algorithm::Nvls,
        b"NVLS_TREE" => Algorithm::NvlsTree,
        b"PAT" => Algorithm::Pat,
        _ => Algorithm::Unknown,
    }
}

#[inline(always)]
pub(crate) fn protocol(name: &[u8]) -> Protocol {
    match name {
        b"SIMPLE" => Protocol::Simple,
        b"LL" => Protocol::Ll,
        b"LL128" => Protocol::Ll128,
        _ => Protocol::Unknown,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_datatype_has_its_size() {
        let sizes: [(u64, &[&str]); 4] = [
            (1, &["ncclInt8", "ncclFloat8e4m3", "ncclFloat8e5m2", "Unknown"]),
            (2, &["ncclFloat16", "ncclBfloat16"]),
            (4, &["ncclInt32", "ncclUint32", "ncclFloat32"]),
            (8, &["ncclInt64", "ncclUint64", "ncclFloat64"]),
        ];
        for (size, names) in sizes {
            for name in names {
                assert_eq!(super::bytes(10, name.as_bytes()), 10 * size, "{name}");
            }
        }
    }
}
