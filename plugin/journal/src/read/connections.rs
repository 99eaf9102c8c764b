//! Reading the table of connections, which gives chunks their names and holds the running totals.

use std::collections::HashMap;
use std::io;

use super::file::WordFile;
use crate::clock::Conversion;
use crate::layout::connection::{self as word, CHUNK_BYTES, CHUNK_WAS_HELD};
use crate::layout::kind::SILENCE_UNIT;
use crate::{Chunk, Connection, ConnectionSlot, ConnectionState, Context, Member, Route, Silence};

/// What each slot held when last looked at, with its generation. It grows only as far as slots are used.
#[derive(Default)]
pub(super) struct ConnectionTable(Vec<Option<(u32, Connection)>>);

impl ConnectionTable {
    /// `None` if the connection's slot has been used again since.
    pub(super) fn chunk(
        &mut self,
        file: &WordFile,
        identity: u32,
        payload: [u64; 3],
        time: Conversion,
    ) -> Option<Chunk> {
        let (slot, generation) =
            (ConnectionSlot::from_bits(identity.into()), identity >> ConnectionSlot::BITS);
        let index = slot.bits() as usize;
        if self.0.len() <= index {
            self.0.resize(index + 1, None);
        }
        let known = &mut self.0[index];
        if known.is_none_or(|(known, _)| known != generation) {
            let words = file.array(slot.first_word()).ok()?;
            *known = Some((((words[word::ROUTE] >> 32) % word::GENERATIONS) as u32, connection(&words)?));
        }
        let (_, connection) = known.filter(|(known, _)| *known == generation)?;
        let [began, ended, summary] = payload;
        Some(Chunk {
            connection,
            ordinal: (summary >> 32) as u32,
            bytes: (summary & CHUNK_BYTES) as u32,
            began: time.nanos(began),
            ended: time.nanos(ended),
            was_held: summary & CHUNK_WAS_HELD != 0,
        })
    }

    /// Likewise.
    pub(super) fn silence(
        &mut self,
        file: &WordFile,
        identity: u32,
        payload @ [_, until, summary]: [u64; 3],
        time: Conversion,
    ) -> Option<Silence> {
        let began = time.nanos(until.wrapping_sub((summary & CHUNK_BYTES) * SILENCE_UNIT));
        let Chunk { connection, ordinal, began: from, ended: until, was_held, .. } =
            self.chunk(file, identity, payload, time)?;
        Some(Silence { connection, ordinal, from, began, until, was_held })
    }
}

pub(super) fn states(file: &WordFile, time: Conversion) -> io::Result<Vec<ConnectionState>> {
    let mut states = Vec::new();
    file.rows(word::START, word::COUNT, |_, words| {
        let Some(connection) = connection(words) else { return };
        let oldest_in_flight = words[word::IN_FLIGHT..].iter().step_by(2).filter(|&&began| began != 0).min();
        states.push(ConnectionState {
            connection,
            begun: words[word::BEGUN],
            finished: words[word::FINISHED],
            bytes: words[word::BYTES],
            is_held: connection.route.sends && words[word::OFFERS] > 0,
            quiet_since: time.nanos(words[word::LAST_END].max(oldest_in_flight.copied().unwrap_or(0))),
        });
    })?;
    Ok(states)
}

/// Each GPU has its own proxy thread, and always receives through it. So a thread's receives say whose it is.
pub(super) fn carriers(file: &WordFile) -> io::Result<Vec<(Connection, Member)>> {
    let (mut sends, mut receivers) = (Vec::new(), HashMap::<u64, Vec<Member>>::new());
    file.rows(word::START, word::COUNT, |_, words| {
        let thread = words[word::ROUTE] >> word::THREAD_SHIFT;
        match connection(words).filter(|_| words[word::KEY] != 0) {
            Some(send) if send.route.sends => sends.push((send, thread)),
            Some(Connection { origin, .. }) => {
                let known = receivers.entry(thread).or_default();
                known.extend((!known.contains(&origin)).then_some(origin));
            }
            None => {}
        }
    })?;
    let carried = |(send, thread): (Connection, u64)| {
        let members = receivers.get(&thread).filter(|members| !members.contains(&send.origin))?;
        Some((send, members[0]))
    };
    Ok(sends.into_iter().filter_map(carried).collect())
}

fn connection(words: &[u64; word::WORDS]) -> Option<Connection> {
    let origin = Context(words[word::ORIGIN]).member();
    (origin.communicator != 0)
        .then(|| Connection { origin, route: Route::from_bits(words[word::ROUTE] as u32) })
}
