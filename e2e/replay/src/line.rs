//! One line of a recording becomes a [`Call`].

use std::borrow::Cow;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use crate::call::{Action, Call, Communicator, Event, Id, Name};

/// Every field that a line may have. A tagged enum would say more, but serde buffers each value to find its tag.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Line<'a> {
    t: u64,
    thread: u32,
    call: &'a str,
    ctx: Option<Id>,
    id: Option<Id>,
    parent: Option<Id>,
    rank: Option<i32>,
    state: Option<i32>,
    arg: Option<u64>,
    comm_id: Option<&'a str>,
    comm_name: Option<Cow<'a, str>>,
    n_nodes: Option<i32>,
    n_ranks: Option<i32>,
    r#type: Option<&'a str>,
    graph_captured: Option<u8>,
    group_depth: Option<i32>,
    func: Option<&'a str>,
    datatype: Option<&'a str>,
    algo: Option<&'a str>,
    proto: Option<&'a str>,
    count: Option<usize>,
    root: Option<i32>,
    seq_number: Option<u64>,
    n_channels: Option<u8>,
    n_warps: Option<u8>,
    parent_group: Option<Id>,
    peer: Option<i32>,
    channel_id: Option<u8>,
    n_steps: Option<i32>,
    chunk_size: Option<i32>,
    is_send: Option<u8>,
    step: Option<i32>,
    p_timer: Option<u64>,
}

pub(crate) fn parse(text: &str) -> Result<Call> {
    let line: Line = serde_json::from_str(text)?;
    Ok(Call { at: Duration::from_nanos(line.t), thread: line.thread, action: line.action()? })
}

impl Line<'_> {
    fn action(&self) -> Result<Action> {
        let context = || need(self.ctx, "ctx");
        let id = || need(self.id, "id");
        Ok(match self.call {
            "init" => Action::Init { context: context()?, communicator: self.communicator()? },
            "start" => Action::Start {
                context: context()?,
                id: id()?,
                parent: unless_zero(self.parent),
                rank: need(self.rank, "rank")?,
                event: self.event()?,
            },
            "state" => Action::State { id: id()?, state: need(self.state, "state")?, argument: self.arg },
            "stop" => Action::Stop { id: id()? },
            "finalize" => Action::Finalize { context: context()? },
            other => bail!("unknown call {other:?}"),
        })
    }

    fn communicator(&self) -> Result<Communicator> {
        let id = need(self.comm_id, "commId")?;
        Ok(Communicator {
            id: u64::from_str_radix(id, 16).with_context(|| format!("commId {id:?} is not hexadecimal"))?,
            name: self.comm_name.as_deref().filter(|name| !name.is_empty()).map(Name::new).transpose()?,
            nodes: need(self.n_nodes, "nNodes")?,
            ranks: need(self.n_ranks, "nRanks")?,
            rank: need(self.rank, "rank")?,
        })
    }

    fn event(&self) -> Result<Event> {
        let graph_captured = self.graph_captured.is_some_and(|flag| flag != 0);
        Ok(match need(self.r#type, "type")? {
            "GroupApi" => Event::GroupApi { graph_captured, depth: need(self.group_depth, "groupDepth")? },
            "CollApi" => Event::CollApi {
                func: name(self.func, "func")?,
                count: need(self.count, "count")?,
                datatype: name(self.datatype, "datatype")?,
                root: need(self.root, "root")?,
                graph_captured,
            },
            "P2pApi" => Event::P2pApi {
                func: name(self.func, "func")?,
                count: need(self.count, "count")?,
                datatype: name(self.datatype, "datatype")?,
                graph_captured,
            },
            "KernelLaunch" => Event::KernelLaunch,
            "Group" => Event::Group,
            "Coll" => Event::Coll {
                sequence: need(self.seq_number, "seqNumber")?,
                func: name(self.func, "func")?,
                count: need(self.count, "count")?,
                root: need(self.root, "root")?,
                datatype: name(self.datatype, "datatype")?,
                channels: need(self.n_channels, "nChannels")?,
                warps: need(self.n_warps, "nWarps")?,
                algorithm: name(self.algo, "algo")?,
                protocol: name(self.proto, "proto")?,
                group: unless_zero(self.parent_group),
            },
            "P2p" => Event::P2p {
                func: name(self.func, "func")?,
                datatype: name(self.datatype, "datatype")?,
                count: need(self.count, "count")?,
                peer: need(self.peer, "peer")?,
                channels: need(self.n_channels, "nChannels")?,
                group: unless_zero(self.parent_group),
            },
            "ProxyOp" => Event::ProxyOp {
                channel: need(self.channel_id, "channelId")?,
                peer: need(self.peer, "peer")?,
                steps: need(self.n_steps, "nSteps")?,
                chunk_size: need(self.chunk_size, "chunkSize")?,
                is_send: need(self.is_send, "isSend")? != 0,
            },
            "ProxyStep" => Event::ProxyStep { step: need(self.step, "step")? },
            "KernelCh" => Event::KernelCh {
                channel: need(self.channel_id, "channelId")?,
                timer: need(self.p_timer, "pTimer")?,
            },
            other => bail!("unknown event type {other:?}"),
        })
    }
}

fn need<T>(value: Option<T>, field: &str) -> Result<T> {
    value.with_context(|| format!("missing field `{field}`"))
}

fn name(text: Option<&str>, field: &str) -> Result<Name> {
    Ok(Name::new(need(text, field)?)?)
}

fn unless_zero(id: Option<Id>) -> Option<Id> {
    id.filter(|id| id.0 != 0)
}
