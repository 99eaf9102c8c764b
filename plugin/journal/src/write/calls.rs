//! Each member's latest call into NCCL, and its count of calls. They show a hang where no event does.

use super::Pages;
use super::members::first_word;
use crate::layout::{call, member};
use crate::{Context, Function, OperationId};

impl Pages {
    /// Names a group of calls into NCCL, by the member and the serial of its first call.
    #[inline(always)]
    pub fn group_began(&self, context: Context) -> Option<OperationId> {
        let serial =
            (self.get(first_word(context.slot()) + member::CALL) & call::SERIAL) >> call::SERIAL_SHIFT;
        self.owns(context).then(|| self.operation(context, Function::Other, serial))
    }

    /// Notes that a member is about to make its first call of a group.
    #[inline(always)]
    pub fn group_entered(&self, context: Context) {
        let first = first_word(context.slot());
        if !call::is_timed(self.get(first + member::CALL), self.get(first + member::GROUPS)) {
            self.add(first + member::CALL_COUNTS, 1 << 32);
        }
    }

    /// Notes an eager call. It stays open until its group ends, if that began in the same communicator.
    #[inline(always)]
    pub fn call_began(
        &self,
        context: Context,
        group: OperationId,
        function: Function,
        bytes: u64,
        sends: bool,
    ) {
        let first = first_word(context.slot());
        let serial = self.get(first + member::CALL).wrapping_add(1 << call::SERIAL_SHIFT) & call::SERIAL;
        let what = (function as u64) << call::FUNCTION_SHIFT | if sends { call::SENDS } else { 0 };
        let is_open = group != OperationId::NONE && group.slot() == context.slot();
        let openness = if is_open { call::IS_OPEN } else { 0 };
        self.set(first + member::CALL, bytes << call::BYTES_SHIFT | serial | what | openness);
        self.add(first + member::CALL_COUNTS, (function != Function::PointToPoint).into());
    }

    /// Notes that the latest call has become an operation whose end will be seen.
    #[inline(always)]
    pub fn call_is_timed(&self, context: Context) {
        let first = first_word(context.slot());
        let serial = self.get(first + member::CALL) & call::SERIAL;
        self.set(first + member::GROUPS, serial << 32 | self.get(first + member::GROUPS) & 0xffff_ffff);
    }

    /// Notes that a group's calls have returned.
    #[inline(always)]
    pub fn group_ended(&self, group: OperationId) {
        let word = first_word(group.slot()) + member::CALL;
        self.set(word, self.get(word) & !call::IS_OPEN);
    }
}
