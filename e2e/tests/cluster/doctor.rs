//! What `ncclscope doctor` says of the job while it runs.

use anyhow::{Result, ensure};
use ncclscope_e2e::scenario::{self, name_of};
use ncclscope_e2e::{Kube, wait_for};
use serde_json::Value;

use crate::evidence::evidence;

/// Its exit status and words, for the cluster and for one pod, once the job's pods report.
pub(crate) fn consult(kube: &Kube, pod: &Value) -> Result<[(i32, String); 2]> {
    let of_the_cluster = wait_for("the pods to report", || {
        let (status, said) = scenario::doctor(kube, &[])?;
        ensure!(said.contains("NCCL has loaded it in 4 of 4 pods"), "{said}");
        Ok((status, said))
    })?;
    Ok([of_the_cluster, scenario::doctor(kube, &[name_of(pod)])?])
}

#[test]
fn doctor_passes_the_cluster_and_a_pod_and_says_that_the_operator_reads_no_prometheus() {
    for (status, said) in &evidence().checkups {
        println!("{said}");
        assert_eq!((*status, said.lines().filter(|line| line.starts_with("ok ")).count()), (0, 8));
        assert!(said.contains("2 of 2 replicas ready") && said.ends_with("Not checked: Prometheus.\n"));
    }
}
