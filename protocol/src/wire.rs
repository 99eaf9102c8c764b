//! Requests and replies as CBOR. Either side may be a stranger, so decoding also checks the values.

use minicbor::{Decode, Decoder};

use crate::observation::{MAX_NIC_STATUSES, Rank, Reply, Request, SampleWindow};

/// The agent's route. It has the version of the messages, so an agent of another version answers 404.
pub const OBSERVATIONS_PATH: &str = "/v2/observations";
/// An agent keeps its replies below this, and a collector reads no more.
pub const MAX_REPLY_BYTES: usize = 4 << 20;
/// Likewise for requests.
pub const MAX_REQUEST_BYTES: usize = 64 << 10;

const MAX_RANKS: usize = 1024;
const MAX_NICS: usize = 32;
const MAX_NAME_BYTES: usize = 1024;
/// 36 years, so that sums of a few times cannot overflow.
const LATEST_TIME: i64 = 1 << 60;

/// Why a request or reply was refused.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    /// It is over its limit.
    #[error("the message has {0} bytes, and at most {1} are allowed")]
    TooLarge(usize, usize),
    /// It is not what an ncclscope agent or collector sends.
    #[error("not an ncclscope message: {0}")]
    Malformed(#[from] minicbor::decode::Error),
    /// It holds a value that no agent or collector would send.
    #[error("the message has {0}")]
    Implausible(&'static str),
}

impl Request {
    /// The body to post to [`OBSERVATIONS_PATH`].
    pub fn encode(&self) -> Vec<u8> {
        encode(self)
    }

    /// The reverse of [`Self::encode`].
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        check_size(bytes, MAX_REQUEST_BYTES)?;
        let request: Self = minicbor::decode(bytes)?;
        let slice = request.slice.into_iter().flat_map(|(from, to)| [from, to]);
        check_times(slice.chain(request.keep.map(|SampleWindow { from, .. }| from)))?;
        Ok(request)
    }
}

impl Reply {
    /// The body of the agent's answer.
    pub fn encode(&self) -> Vec<u8> {
        encode(self)
    }

    /// The reverse of [`Self::encode`].
    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        check_size(bytes, MAX_REPLY_BYTES)?;
        check_counts(bytes)?;
        let reply: Self = minicbor::decode(bytes)?;
        check_times([reply.asked_at, reply.answered_at])?;
        check_times(
            reply.chunks.iter().flat_map(|run| &run.chunks).flat_map(|chunk| [chunk.began, chunk.ended]),
        )?;
        check_times(reply.waits.iter().map(|wait| wait.since))?;
        check_times(reply.silences.iter().flat_map(|it| [it.from, it.began, it.until]))?;
        check_times(reply.hold_ups.iter().flatten().flat_map(|it| [it.from, it.until]))?;
        for progress in reply.progress.iter().flatten() {
            check_times(progress.ends.iter().map(|end| end.quiet_since))?;
            check_times(
                [progress.last_active, progress.stopped_since, progress.last_io].into_iter().flatten(),
            )?;
        }
        check_times(reply.roster.iter().flatten().filter_map(|rank| rank.ended_at))?;
        if reply.nics.len() > MAX_NIC_STATUSES {
            return Err(DecodeError::Implausible("more NICs than a pod can have"));
        }
        check_names(&reply)?;
        Ok(reply)
    }
}

fn encode(message: impl minicbor::Encode<()>) -> Vec<u8> {
    minicbor::to_vec(message).expect("a Vec takes any write")
}

fn check_size(bytes: &[u8], most: usize) -> Result<(), DecodeError> {
    (bytes.len() <= most).then_some(()).ok_or(DecodeError::TooLarge(bytes.len(), most))
}

/// Counts a reply's ranks and NICs without building them: two bytes of a message can make a NIC of a hundred.
fn check_counts(reply: &[u8]) -> Result<(), DecodeError> {
    const FIELDS_BEFORE_ROSTER: usize = 4;
    #[derive(Decode)]
    struct RankOutline(#[n(6)] HardwareOutline);
    #[derive(Decode)]
    struct HardwareOutline(#[n(3)] Vec<Skipped>);
    #[derive(Decode)]
    struct Skipped;

    let mut input = Decoder::new(reply);
    input.array()?;
    (0..FIELDS_BEFORE_ROSTER).try_for_each(|_| input.skip())?;
    let roster = input.decode::<Option<Vec<RankOutline>>>()?.unwrap_or_default();
    let fits = roster.len() <= MAX_RANKS
        && roster.iter().all(|RankOutline(HardwareOutline(nics))| nics.len() <= MAX_NICS);
    fits.then_some(()).ok_or(DecodeError::Implausible("more ranks or NICs than a pod can have"))
}

fn check_times(times: impl IntoIterator<Item = i64>) -> Result<(), DecodeError> {
    let are_plausible = times.into_iter().all(|time| (-LATEST_TIME..=LATEST_TIME).contains(&time));
    are_plausible.then_some(()).ok_or(DecodeError::Implausible("a time out of range"))
}

fn check_names(reply: &Reply) -> Result<(), DecodeError> {
    let of_ranks = reply.roster.iter().flatten().flat_map(|Rank { node, hardware, setup, .. }| {
        let of_nics = hardware.nics.iter().flat_map(|nic| [&nic.name].into_iter().chain(&nic.model));
        [node, setup].into_iter().chain(&hardware.gpu).chain(&hardware.gpu_uuid).chain(of_nics)
    });
    let mut names = of_ranks.chain(reply.nics.iter().map(|nic| &nic.name));
    let are_plain = names.all(|name| name.len() <= MAX_NAME_BYTES && !name.contains(char::is_control));
    are_plain.then_some(()).ok_or(DecodeError::Implausible("a name that is too long or not plain text"))
}

/// Chunks as differences from the chunk before, which makes each about ten bytes.
pub(crate) mod differences {
    use minicbor::decode::{self, Decoder};
    use minicbor::encode::{self, Encoder};

    use crate::observation::Chunk;

    const FIELDS: u64 = 4;

    pub(crate) fn encode<C, W: encode::Write>(
        chunks: &[Chunk],
        out: &mut Encoder<W>,
        _: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        out.array(chunks.len() as u64 * FIELDS)?;
        let mut last = Chunk::default();
        for &chunk in chunks {
            out.u32(chunk.ordinal.wrapping_sub(last.ordinal))?
                .i32(chunk.bytes.wrapping_sub(last.bytes) as i32)?;
            out.i64(chunk.began.wrapping_sub(last.began))?.i64(chunk.ended.wrapping_sub(last.ended))?;
            last = chunk;
        }
        Ok(())
    }

    pub(crate) fn decode<C>(input: &mut Decoder<'_>, _: &mut C) -> Result<Vec<Chunk>, decode::Error> {
        let numbers = input.array()?.filter(|numbers| numbers.is_multiple_of(FIELDS));
        let numbers = numbers.ok_or_else(|| decode::Error::message("chunks are four numbers each"))?;
        let mut chunk = Chunk::default();
        (0..numbers / FIELDS)
            .map(|_| {
                chunk.ordinal = chunk.ordinal.wrapping_add(input.u32()?);
                chunk.bytes = chunk.bytes.wrapping_add_signed(input.i32()?);
                chunk.began = chunk.began.wrapping_add(input.i64()?);
                chunk.ended = chunk.ended.wrapping_add(input.i64()?);
                Ok(chunk)
            })
            .collect()
    }
}
