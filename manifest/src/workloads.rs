//! Where each kind of workload keeps its pod templates, and what its controller adds to a pod made from one.

use json_patch::jsonptr::Token;
use ncclscope_operator::inject::SkipReason;
use serde_json::{Map, Value, json};

use crate::search::{self, Found};

/// One pod template.
#[derive(Default)]
pub(super) struct Template {
    /// Where it is in its workload, as a JSON pointer.
    pub pointer: String,
    /// Its name among its workload's templates, if there can be several.
    pub role: String,
    /// Whether it is a pod's spec alone, with no place for metadata.
    is_bare: bool,
    /// Whether its kind is unknown, and has fields that may give it GPUs.
    pub may_get_gpus: bool,
    owner: Option<(String, String)>,
    labels: Vec<(String, String)>,
}

const BUILT_IN: [&str; 8] = [
    "Pod",
    "Job",
    "CronJob",
    "Deployment",
    "StatefulSet",
    "DaemonSet",
    "ReplicaSet",
    "ReplicationController",
];
const KUBEFLOW: [(&str, &str); 6] = [
    ("PyTorchJob", "pytorchReplicaSpecs"),
    ("MPIJob", "mpiReplicaSpecs"),
    ("TFJob", "tfReplicaSpecs"),
    ("JAXJob", "jaxReplicaSpecs"),
    ("PaddleJob", "paddleReplicaSpecs"),
    ("XGBoostJob", "xgbReplicaSpecs"),
];
/// Stands for the part of a name that a controller makes up.
const HASH: &str = "0";

/// The templates that have containers.
pub(super) fn templates(kind: &str, object: &Value) -> Vec<Template> {
    let workload = Workload { object, name: name_of(object) };
    let (name, version) = (workload.name, object["apiVersion"].as_str().unwrap_or_default());
    let mut templates = match kind {
        "Pod" => vec![Template::at("")],
        "PodTemplate" => vec![Template::at("/template").owned_by(kind, name)],
        "Job" if version.starts_with("batch.volcano.sh/") => workload.volcano(),
        "Job" => vec![Template::at("/spec/template").of_job(name)],
        "CronJob" => vec![Template::at("/spec/jobTemplate/spec/template").of_job(name)],
        "Deployment" => {
            let template = Template::at("/spec/template").label("pod-template-hash", HASH);
            vec![template.owned_by("ReplicaSet", &format!("{name}-{HASH}"))]
        }
        _ if BUILT_IN.contains(&kind) => vec![Template::at("/spec/template").owned_by(kind, name)],
        // Its patches look like pods.
        "TrainJob" => return Vec::new(),
        "JobSet" => workload.job_set("/spec"),
        "TrainingRuntime" | "ClusterTrainingRuntime" => workload.job_set("/spec/template/spec"),
        "LeaderWorkerSet" => workload.leader_worker_set(),
        "RayCluster" => workload.ray("/spec"),
        "RayService" => workload.ray("/spec/rayClusterConfig"),
        "RayJob" => {
            let submitter = Template::at("/spec/submitterPodTemplate").role("submitter").of_job(name);
            workload.ray("/spec/rayClusterSpec").into_iter().chain([submitter]).collect()
        }
        _ => match KUBEFLOW.iter().find(|(known, _)| *known == kind) {
            Some((_, field)) => workload.kubeflow(kind, field),
            None => return workload.unknown(kind),
        },
    };
    templates.retain(|template| object.pointer(&template.pointer).is_some_and(has_containers));
    // Another project's kind of the same name, or another version.
    if templates.is_empty() && !BUILT_IN.contains(&kind) { workload.unknown(kind) } else { templates }
}

/// Why an object that has no [`templates`] is left alone, unless it plainly makes no pods.
pub(super) fn remark(kind: &str, object: &Value) -> Option<&'static str> {
    let group = object["apiVersion"].as_str().and_then(|it| it.split_once('/')).map_or("", |it| it.0);
    let is_custom = group.contains('.') && !group.ends_with(".k8s.io") && group != "ncclscope.dev";
    match kind {
        _ if BUILT_IN.contains(&kind) => Some("it has no containers where its kind keeps them: check its indentation"),
        "NodeSet" if group == "slinky.slurm.net" => Some(SkipReason::SlurmNode.message()),
        _ => is_custom.then_some(
            "it holds no pod template. If its controller makes pods, the webhook judges those as they are created",
        ),
    }
}

pub(super) fn name_of(object: &Value) -> &str {
    let field = |name| object["metadata"][name].as_str();
    field("name").or(field("generateName").map(|prefix| prefix.trim_end_matches('-'))).unwrap_or_default()
}

fn has_containers(template: &Value) -> bool {
    !template["spec"]["containers"].is_null()
}

struct Workload<'a> {
    object: &'a Value,
    name: &'a str,
}

impl Workload<'_> {
    fn unknown(&self, kind: &str) -> Vec<Template> {
        let (all, may_get_gpus) = (search::pods_in(self.object), search::has_gpu_field(&self.object["spec"]));
        let is_alone = all.len() == 1;
        let of = |(pointer, role, found): (String, &str, Found<'_>)| {
            let path = pointer.trim_start_matches('/').replace('/', ".");
            let role = if role.is_empty() && !is_alone { &path } else { role };
            let own =
                Template { may_get_gpus, ..Template::at(&pointer).role(role).owned_by(kind, self.name) };
            match found {
                Found::Template => vec![own],
                Found::Spec => vec![Template { is_bare: true, ..own }],
                Found::Object(inner) => {
                    let within =
                        |it: Template| Template { pointer: format!("{pointer}{}", it.pointer), ..it };
                    templates(inner["kind"].as_str().unwrap_or_default(), inner)
                        .into_iter()
                        .map(within)
                        .collect()
                }
            }
        };
        all.into_iter().flat_map(of).collect()
    }

    fn kubeflow(&self, kind: &str, field: &str) -> Vec<Template> {
        let is_mpi_operator = kind == "MPIJob" && self.object["apiVersion"] != "kubeflow.org/v1";
        let (operator, role_label) = match is_mpi_operator {
            true => ("mpi-operator".into(), "training.kubeflow.org/job-role"),
            false => (format!("{}-controller", kind.to_lowercase()), "training.kubeflow.org/replica-type"),
        };
        let roles = self.object["spec"][field].as_object().into_iter().flat_map(Map::keys);
        let template = |role: &String| {
            Template::at(&format!("/spec/{field}/{}/template", Token::new(role).encoded()))
                .role(role)
                .owned_by(kind, self.name)
                .label("training.kubeflow.org/job-name", self.name)
                .label("training.kubeflow.org/operator-name", &operator)
                .label(role_label, &role.to_lowercase())
        };
        roles.map(template).collect()
    }

    fn job_set(&self, spec: &str) -> Vec<Template> {
        self.each(&format!("{spec}/replicatedJobs"), "name", "template/spec/template", |template, role| {
            (template.of_job(&format!("{}-{role}-0", self.name)))
                .label("jobset.sigs.k8s.io/jobset-name", self.name)
                .label("jobset.sigs.k8s.io/replicatedjob-name", role)
        })
    }

    fn leader_worker_set(&self) -> Vec<Template> {
        let template = |role| {
            Template::at(&format!("/spec/leaderWorkerTemplate/{role}Template"))
                .role(role)
                .owned_by("StatefulSet", self.name)
                .label("leaderworkerset.sigs.k8s.io/name", self.name)
        };
        ["leader", "worker"].map(template).into()
    }

    fn ray(&self, spec: &str) -> Vec<Template> {
        let node = |template: Template, node_type, group: &str| {
            (template.owned_by("RayCluster", self.name))
                .label("ray.io/cluster", self.name)
                .label("ray.io/node-type", node_type)
                .label("ray.io/group", group)
        };
        let head = Template::at(&format!("{spec}/headGroupSpec/template")).role("head");
        let workers =
            self.each(&format!("{spec}/workerGroupSpecs"), "groupName", "template", |template, group| {
                node(template, "worker", group)
            });
        [node(head, "head", "headgroup")].into_iter().chain(workers).collect()
    }

    fn volcano(&self) -> Vec<Template> {
        self.each("/spec/tasks", "name", "template", |template, task| {
            (template.owned_by("Job", self.name))
                .label("volcano.sh/job-name", self.name)
                .label("volcano.sh/task-spec", task)
        })
    }

    /// For a list whose items each have a role in one field, and a template under another.
    fn each(
        &self,
        list: &str,
        role: &str,
        under: &str,
        mark: impl Fn(Template, &str) -> Template,
    ) -> Vec<Template> {
        let items = self.object.pointer(list).and_then(Value::as_array).into_iter().flatten();
        let template = |(index, item): (usize, &Value)| {
            let role = item[role].as_str().unwrap_or_default();
            mark(Template::at(&format!("{list}/{index}/{under}")).role(role), role)
        };
        items.enumerate().map(template).collect()
    }
}

impl Template {
    fn at(pointer: &str) -> Self {
        Self { pointer: pointer.into(), ..Self::default() }
    }

    fn role(self, role: &str) -> Self {
        Self { role: role.into(), ..self }
    }

    fn owned_by(self, kind: &str, name: &str) -> Self {
        Self { owner: Some((kind.into(), name.into())), ..self }
    }

    fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.push((key.into(), value.into()));
        self
    }

    fn of_job(self, name: &str) -> Self {
        self.owned_by("Job", name).label("batch.kubernetes.io/job-name", name).label("job-name", name)
    }

    /// The pod that the webhook would be sent.
    pub(super) fn pod(&self, template: &Value) -> Value {
        let mut metadata = Some(&template["metadata"])
            .filter(|it| !it.is_null() && !self.is_bare)
            .cloned()
            .unwrap_or(json!({}));
        if let (Some(fields), Some((kind, name))) = (metadata.as_object_mut(), &self.owner) {
            let owner = json!({"apiVersion": "", "kind": kind, "name": name, "uid": "", "controller": true});
            fields.insert("ownerReferences".into(), json!([owner]));
            let labels = fields.entry("labels").or_insert(Value::Null);
            if labels.is_null() || labels.is_object() {
                self.labels.iter().for_each(|(key, value)| labels[key] = json!(value));
            }
        }
        json!({"metadata": metadata, "spec": if self.is_bare { template } else { &template["spec"] }})
    }

    /// Gives a template what the webhook gave its pod, and nothing of what the controller did.
    pub(super) fn write_back(&self, template: &mut Value, before: &Value, mut after: Value) {
        // The webhook adds the marks to such a pod when it is created.
        if self.is_bare {
            *template = after["spec"].take();
            return;
        }
        template["spec"] = after["spec"].take();
        for marks in ["labels", "annotations"] {
            let all = after["metadata"][marks].as_object().into_iter().flatten();
            for (key, value) in all.filter(|(key, value)| before["metadata"][marks][key] != **value) {
                template["metadata"][marks][key] = value.clone();
            }
        }
    }
}
