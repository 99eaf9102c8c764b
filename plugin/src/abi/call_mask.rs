//! NCCL's copy of the mask for one call. This is the one place where the plugin goes beyond NCCL's interface.
//!
//! NCCL copies its mask into a thread's `ncclProfilerApiState`, tells of the call, and then gives the operation that
//! copy. By then it is too late to change the mask itself, so a graph's first operation would keep the kernel events
//! of an eager one, and on 2.28 to 2.30 all later ones would have to. The call's handle is stored in the same struct,
//! so the copy is at a known distance from it. It is changed only while the struct holds what it should: our own
//! handle for the call's group, and the mask's present value.

use std::sync::atomic::AtomicI32;

use super::descriptor::AbiVersion;
use crate::handle::Handle;

/// In bytes. The handles of a send or receive and of a collective follow the group's, in that order.
const FROM_COPY_TO_GROUP: usize = 12;
const MIN_PAGE_BYTES: usize = 4096;

/// # Safety
/// `slot` is where NCCL wants a call's handle. Unless `is_nccl` says that the struct is NCCL's, only its page is read.
#[inline(always)]
pub(crate) unsafe fn find<'a, V: AbiVersion>(
    slot: *mut Handle,
    (group, is_collective): (Handle, bool),
    is_nccl: bool,
) -> Option<&'a AtomicI32> {
    let from_group = V::API_HANDLE_BYTES * if is_collective { 2 } else { 1 };
    let may_be_read = is_nccl || slot.addr() % MIN_PAGE_BYTES >= from_group + FROM_COPY_TO_GROUP;
    let groups_slot = slot.wrapping_byte_sub(from_group);
    // SAFETY: both lie in NCCL's struct, or else in the slot's page, and are as aligned as the slot.
    unsafe {
        (may_be_read && group != Handle::NONE && groups_slot.read_volatile() == group)
            .then(|| AtomicI32::from_ptr(groups_slot.wrapping_byte_sub(FROM_COPY_TO_GROUP).cast()))
    }
}
