//! Which job a pod belongs to. The answer comes from the pod's metadata alone, so that the webhook,
//! which sees no name or UID yet, and the reconciler agree.

mod attempts;
mod kinds;

pub(crate) use attempts::Attempts;

use crate::names::{clip, digest};
use crate::pod::Pod;
use crate::profile::Run;

const MAX_KIND: usize = 63;
const MAX_NAME: usize = 253;

impl Run {
    pub fn of(pod: &Pod) -> Self {
        let run =
            kinds::KINDS.iter().find_map(|kind| kind.identify(pod)).unwrap_or_else(|| kinds::other(pod));
        Self {
            kind: shorten(&run.kind, MAX_KIND),
            name: shorten(&run.name, MAX_NAME),
            uid: run.uid.map(|uid| shorten(&uid, MAX_KIND)),
            attempt: run.attempt,
        }
    }

    /// Whether no other pod can belong to this one's job.
    pub fn is_whole_job(pod: &Pod) -> bool {
        Self::of(pod).kind == "Pod" && pod.controller().is_none() && pod.metadata.generate_name.is_none()
    }

    /// Whether the pod has a role that starts or serves ranks, and holds some only if it has a GPU.
    pub fn is_launcher(pod: &Pod) -> bool {
        kinds::LAUNCHERS.iter().any(|&(label, role)| pod.label(label) == Some(role))
    }

    /// Stands for the job in labels and names. Every run of a job has the same.
    pub fn job_id(&self, namespace: &str) -> String {
        digest(&[namespace, &self.kind, &self.name])
    }
}

/// Annotations and owner references can hold text of any length.
fn shorten(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    let digest = digest(&[text]);
    format!("{}-{digest}", clip(text, bytes - digest.len() - 1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::gpu_pod;

    #[test]
    fn long_names_are_shortened_and_stay_apart() {
        let run = |last| Run::of(&gpu_pod("p").owner("Thing", &format!("{}{last}", "é".repeat(500))).view());
        assert!(run('a').name.len() <= MAX_NAME);
        assert_ne!(run('a').name, run('b').name);
    }

    #[test]
    fn a_jobs_id_is_the_same_in_every_release() {
        let run = Run::of(&gpu_pod("p").owner("Job", "train").view());
        assert_eq!(run.job_id("team"), "1528cae334f0c73b");
    }
}
