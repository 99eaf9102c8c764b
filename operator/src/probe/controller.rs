//! One version of one probe, from when the leader sees it: waits until a run is due, makes it, and writes the status.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use kube::api::{Patch, PatchParams};
use kube::{Api, Resource};
use ncclscope_probe::Secret;
use serde_json::json;
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};

use super::pod_set::delete_all;
use super::pods::PodTemplate;
use super::run::ProbeRun;
use super::schedule::{Due, Schedule, due};
use super::spec::Spec;
use super::status::{ProbeProblem, Status};
use super::verdict::{self, StatusBuilder};
use super::{Probe, ProbeContext};
use crate::event;
use crate::names::MANAGER;
use crate::nodes::NodeAccess;
use crate::profile::Mode;
use crate::task::{is_not_found, write};

const TRY_AGAIN_AFTER: Duration = Duration::from_secs(5);
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

/// Never returns.
pub(super) async fn control(context: Arc<ProbeContext>, probe: Arc<Probe>) {
    let mut controller = ProbeController { context: &context, probe: &probe, status: probe.status.clone() };
    match prepare(&context, &probe) {
        Ok(plans) => controller.follow(&plans).await,
        // Only an edit or a new installation mends it, and either starts another task.
        Err(problem) => {
            if controller.status.started_at > controller.status.finished_at {
                delete_all(&context, &probe).await;
            }
            controller.write(controller.status_builder().stalled(&problem)).await;
        }
    }
    pending().await
}

struct Plans<'a> {
    spec: &'a Spec,
    pod_template: PodTemplate,
    schedule: Option<Schedule>,
}

fn prepare<'a>(context: &ProbeContext, probe: &'a Probe) -> Result<Plans<'a>, ProbeProblem> {
    let config = &context.config;
    let refuse = |reason, message: &str| Err(ProbeProblem::new(reason, message));
    let invalid = |problem: String| ProbeProblem::new("InvalidSpec", problem);
    if !config.run_probes {
        let message =
            "this release runs no probes: that takes the chart's probes.enabled=true, and Kubernetes 1.30";
        return refuse("ProbesNotAllowed", message);
    } else if config.fleet.mode != Mode::Active {
        return refuse("ProbesNotAllowed", "the installer's mode is not Active, so no pod is created");
    } else if config.excluded_namespaces.iter().any(|name| name == probe.home()) {
        return refuse("NamespaceExcluded", "ncclscope creates no pod in this namespace: use another");
    }
    let spec = probe.spec.as_ref().map_err(|error| invalid(format!("spec: {error}")))?;
    if spec.targets.selector().is_some() && context.nodes.access() == NodeAccess::NotAllowed {
        let message = "selecting targets takes the chart's nodes.readLabels=true: set that, or use spec.targets.nodeNames";
        return refuse("NodesNotAllowed", message);
    }
    let schedule = spec.schedule.as_deref().filter(|text| !text.trim().is_empty());
    let schedule =
        schedule.map(|text| Schedule::read(text, context.clock.now())).transpose().map_err(invalid)?;
    let pod_template = PodTemplate::new(probe, spec, &config.image);
    let pod_template = pod_template.map_err(|error| invalid(format!("spec.podTemplate: {error:#}")))?;
    Ok(Plans { spec, pod_template, schedule })
}

struct ProbeController<'a> {
    context: &'a ProbeContext,
    probe: &'a Probe,
    /// As it was last written.
    status: Status,
}

impl ProbeController<'_> {
    fn status_builder(&self) -> StatusBuilder<'_> {
        StatusBuilder { probe: self.probe, before: &self.status, now: self.context.clock.now() }
    }

    async fn follow(&mut self, plans: &Plans<'_>) {
        loop {
            let now = self.context.clock.now();
            match due(self.probe, &self.status, plans.schedule.as_ref(), now) {
                Due::Never => return,
                Due::At(time) => {
                    self.write(self.status_builder().waiting(time)).await;
                    sleep(time.duration_since(now).unsigned_abs()).await;
                }
                Due::Now => self.run(plans).await,
            }
        }
    }

    async fn run(&mut self, Plans { spec, pod_template, schedule }: &Plans<'_>) {
        let (context, probe) = (self.context, self.probe);
        let (progress, news) = watch::channel("waiting for other probes of this namespace".to_owned());
        let (is_working, mut has_ended) = oneshot::channel::<()>();
        self.write(self.status_builder().started()).await;
        let work = async {
            let _turn = context.probes.turn_to_run(probe.home()).await;
            // An edit, or the last leader's end, may have left some.
            delete_all(context, probe).await;
            let (secret, progress) = (Secret::generate(), &progress);
            let run = ProbeRun { context, probe, spec, pod_template, secret, progress };
            let outcome = timeout(spec.timeout.duration(), run.make()).await.unwrap_or_else(|_| {
                let message =
                    format!("it was still {} after spec.timeout, {}", *progress.borrow(), spec.timeout);
                Err(ProbeProblem::new("TimedOut", message))
            });
            delete_all(context, probe).await;
            drop(is_working);
            outcome
        };
        // It is not cut short, or a write on its way could land on the verdict.
        let report = async {
            while timeout(PROGRESS_EVERY, &mut has_ended).await.is_err() {
                let message = news.borrow().clone();
                self.write(self.status_builder().running(&message)).await;
            }
        };
        let (outcome, ()) = tokio::join!(work, report);

        if let Ok(outcome) = &outcome {
            context.placement.add_probe(outcome.probe_result(probe, spec)).await;
        }
        let next_run_at = schedule.as_ref().and_then(|schedule| schedule.after(context.clock.now()));
        self.write(Status { next_run_at, ..self.status_builder().finished(&outcome) }).await;
        for (severity, reason, note) in verdict::events(&self.status) {
            tracing::info!(reason, note, "a probe has finished");
            event::publish(&context.client, &probe.object_ref(&()), &event::new(severity, &reason, &note))
                .await;
        }
    }

    /// Tries until it is written, since someone may be waiting for it.
    async fn write(&mut self, status: Status) {
        if status == self.status {
            return;
        }
        let api = Api::<Probe>::namespaced(self.context.client.clone(), self.probe.home());
        // The UID keeps it off a later probe of the same name. An older CRD would refuse a new field of an apply.
        let (name, signed) = (self.probe.name(), PatchParams::apply(MANAGER));
        let patch = json!([
            {"op": "test", "path": "/metadata/uid", "value": self.probe.uid()},
            {"op": "add", "path": "/status", "value": status},
        ]);
        let patch = Patch::<()>::Json(serde_json::from_value(patch).expect("it is a JSON patch"));
        while let Err(error) = write("NcclProbe", api.patch_status(name, &signed, &patch)).await {
            // Otherwise it is gone, and this task is about to be ended.
            if !is_not_found(&error) {
                tracing::warn!("cannot write the status: {error:#}");
            }
            sleep(TRY_AGAIN_AFTER).await;
        }
        self.status = status;
    }
}
