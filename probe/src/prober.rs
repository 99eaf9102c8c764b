//! One host's end of a probe, and a measurement from beginning to end.

use std::ffi::OsString;

use crate::channel::Deadline;
use crate::nccl::Nccl;
use crate::protocol::{Dialer, Request};
use crate::sweep::sweep;
use crate::tcp::Tcp;
use crate::trouble::explain;
use crate::{End, Failure, Leg, Measurement, Order, Secret, Transport, VERSION, host};

/// What this host measures and listens with.
#[derive(Clone, Debug)]
pub struct Prober {
    /// Shared by all the ends of one probe.
    pub secret: Secret,
    /// The interface that payload must use. Without one, the routes and NCCL choose.
    pub interface: Option<String>,
    /// A program that calls [`work`](crate::work), and its arguments. Without one there is no NCCL.
    pub worker: Vec<OsString>,
}

impl Prober {
    /// Measures both directions between this host and a listener, and returns by the plan's deadline.
    pub fn measure(&self, order: &Order, progress: impl FnMut(Leg)) -> Result<Measurement, Failure> {
        self.measure_within(&Deadline::new(order.plan.deadline), order, progress)
    }

    pub(crate) fn measure_within(
        &self,
        limit: &Deadline,
        Order { peer, plan }: &Order,
        mut progress: impl FnMut(Leg),
    ) -> Result<Measurement, Failure> {
        plan.check()?;
        let interface = self.interface.as_deref();
        interface.map(host::address_of).transpose()?;
        let limit = &limit.within(plan.deadline);
        let dialer =
            Dialer { peer: *peer, secret: &self.secret, interface, limit, patience: plan.patience() };
        let pair = format!("{} to {}", host::name(), peer.ip());

        progress(Leg::Start);
        let channel = if plan.transport == Transport::Tcp { dialer.dial() } else { dialer.dial_control() };
        let channel = channel.map_err(|failure| failure.of(&pair))?;
        let near = End::of(&channel, plan.transport);
        let far: End = channel.ask(Request::Introduce(plan.transport)).map_err(|fault| {
            explain(fault, Leg::Start, Transport::Tcp, dialer, &peer.ip().to_string()).of(&pair)
        })?;
        let (near_name, far_name) = (near.label(&far), far.label(&near));

        let mut found =
            Measurement { version: VERSION, transport: plan.transport, near, far, ..Measurement::default() };
        let mut leg = Leg::Start;
        let mut announce = |next| {
            leg = next;
            progress(next);
        };
        let outcome = match plan.transport {
            Transport::Tcp => sweep(&mut Tcp { dialer, plan, channel }, plan, &mut found, &mut announce),
            Transport::Nccl => Nccl::start(self, plan, channel, &mut found).and_then(|mut nccl| {
                sweep(&mut nccl, plan, &mut found, &mut announce).map(|()| nccl.finish())
            }),
        };
        outcome.map(|()| found.doubted()).map_err(|fault| {
            explain(fault, leg, plan.transport, dialer, &far_name)
                .of(&format!("{near_name} to {far_name}, {leg}"))
        })
    }
}
