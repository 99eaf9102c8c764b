//! A series' labels. Those of a job or a link are kept once, however many series have them.

use std::sync::Arc;

/// Names and values. It is cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Labels(Option<Arc<Layer>>);

#[derive(Debug)]
struct Layer {
    below: Labels,
    pairs: Box<[(&'static str, String)]>,
}

impl Labels {
    /// These labels and some more, which replace any of the same name.
    pub fn with(&self, pairs: impl IntoIterator<Item = (&'static str, impl ToString)>) -> Self {
        let pairs = pairs.into_iter().map(|(name, value)| (name, value.to_string())).collect();
        Self(Some(Arc::new(Layer { below: self.clone(), pairs })))
    }

    /// In the order that they were added. To Prometheus an empty value is no label, so those are left out.
    pub fn pairs(&self) -> Vec<(&'static str, &str)> {
        let Some(layer) = &self.0 else { return Vec::new() };
        let mut pairs = layer.below.pairs();
        for (name, value) in &layer.pairs {
            pairs.retain(|(earlier, _)| earlier != name);
            pairs.extend((!value.is_empty()).then_some((*name, value.as_str())));
        }
        pairs
    }
}

/// What tells one job's series from another's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct JobName {
    /// Empty unless someone has named it.
    pub cluster: String,
    pub namespace: String,
    pub kind: String,
    pub name: String,
}

impl JobName {
    /// The labels that all its series have.
    pub fn labels(&self) -> Labels {
        Labels::default().with([
            ("cluster", &self.cluster),
            ("namespace", &self.namespace),
            ("job_kind", &self.kind),
            ("job_name", &self.name),
        ])
    }
}
