//! A real Prometheus in a pod of the local cluster, queried through the API server's proxy.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::checkout::tools;
use crate::cluster::Cluster;
use crate::command::Run;
use crate::image::Image;
use crate::kube::Kube;
use crate::scenario::OPERATOR_NAMESPACE;
use crate::wait::wait_for;

const NAMESPACE: &str = "monitoring";

/// A running Prometheus.
#[derive(Debug)]
pub struct Prometheus {
    kube: Kube,
}

impl Prometheus {
    /// Starts one whose whole configuration file is `configuration`, gives it the operator's token, and waits until it is ready.
    pub fn start(cluster: &Cluster, configuration: &str) -> Result<Self> {
        Self::start_with(cluster, configuration, json!({}))
    }

    /// The same with more files beside that one, as a map from their names to their text.
    pub fn start_with(cluster: &Cluster, configuration: &str, mut files: Value) -> Result<Self> {
        files["prometheus.yml"] = configuration.into();
        let kube = cluster.kube().clone();
        kube.kubectl(&["create", "namespace", NAMESPACE]).run()?;
        cluster
            .load(&Image::running("example.com/prometheus:local", tools("cluster")?.join("prometheus")))?;

        let config_map = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "prometheus"},
            "data": files,
        });
        let apply = |manifest: &str| {
            kube.kubectl(&["apply", "--filename=-", "--namespace", NAMESPACE]).run_with(manifest)
        };
        apply(&config_map.to_string())?;
        let token = json!({"token": kube.operator_token(OPERATOR_NAMESPACE)?});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "ncclscope"}, "stringData": token});
        apply(&secret.to_string())?;
        wait_for("the namespace to take pods", || apply(include_str!("../manifests/prometheus.yaml")))?;

        let prometheus = Self { kube };
        wait_for("Prometheus to be ready", || prometheus.query("1"))?;
        Ok(prometheus)
    }

    /// Where a [`Kube::command`] reaches it.
    pub fn url(&self) -> Result<String> {
        let pod = self.kube.get(&["pod/prometheus", "--namespace", NAMESPACE])?;
        Ok(format!("http://{}:9090", pod["status"]["podIP"].as_str().context("Prometheus has no address")?))
    }

    /// The series that `expression` gives now, each with its `metric` and `value`.
    pub fn query(&self, expression: &str) -> Result<Vec<Value>> {
        self.ask("query", &[("query", expression)])
    }

    /// The series that `expression` gives from `start` until now, each with its `metric` and `values`.
    pub fn query_since(&self, expression: &str, start: SystemTime) -> Result<Vec<Value>> {
        let unix =
            |time: SystemTime| time.duration_since(UNIX_EPOCH).map(|since| since.as_secs().to_string());
        let (start, end) = (unix(start)?, unix(SystemTime::now())?);
        self.ask("query_range", &[("query", expression), ("start", &start), ("end", &end), ("step", "1")])
    }

    fn ask(&self, route: &str, parameters: &[(&str, &str)]) -> Result<Vec<Value>> {
        let parameters = form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
        let path =
            format!("/api/v1/namespaces/{NAMESPACE}/pods/prometheus:9090/proxy/api/v1/{route}?{parameters}");
        let mut answer = self.kube.kubectl(&["get", "--raw", &path]).json()?;
        ensure!(answer["status"] == "success", "Prometheus answered {answer}");
        Ok(serde_json::from_value(answer["data"]["result"].take())?)
    }
}
