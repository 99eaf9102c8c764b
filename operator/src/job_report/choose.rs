//! Which of the runs on record the user means.

use std::cmp::Reverse;

use anyhow::{Result, bail};
use itertools::Itertools;

use crate::job_records::Record;
use crate::profile::{Phase, Run};

const MAX_NAMED: usize = 10;

/// A job, as the user names it.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    pub namespace: String,
    pub name: String,
    /// As kubectl takes it: in any case, and perhaps in the plural or with its API group.
    pub kind: Option<String>,
    /// Or its beginning. By default, that of the latest job to have the name.
    pub uid: Option<String>,
    /// By default the latest, with the findings of those before it.
    pub attempt: Option<u32>,
}

/// The attempts of one job, the latest first, and the UIDs of the other jobs that have had its name.
pub(super) struct Choice {
    pub attempts: Vec<(Run, Record)>,
    pub other_uids: Vec<String>,
}

impl Wanted {
    /// `names` are those of all jobs on record.
    pub(super) fn choose(
        &self,
        runs: impl Iterator<Item = (Run, Record)>,
        names: &[String],
    ) -> Result<Choice> {
        let Self { namespace, name, .. } = self;
        let mut runs = Vec::from_iter(runs.filter(|(run, _)| run.name == *name));
        if runs.is_empty() {
            let others =
                Some(listed(names.iter().filter(|it| *it != name).sorted())).filter(|it| !it.is_empty());
            let advice = others.map_or("Choose a namespace with -n".into(), |it| format!("These are: {it}"));
            bail!(
                "no job named {name} is on record in the namespace {namespace}. A job is listed if an NcclProfile matches it, \
                 until keepFinishedJobs after its end. {advice}"
            );
        }
        runs.sort_by_key(|(run, it)| Reverse((it.phase != Phase::Finished, it.finished_at, run.attempt)));

        let kinds = listed(runs.iter().map(|(run, _)| &run.kind));
        runs.retain(|(run, _)| self.has_kind(&run.kind));
        if runs.iter().map(|(run, _)| &run.kind).all_equal_value().is_err() {
            bail!("write KIND/{name}, with one of these kinds: {kinds}");
        }
        let uids = Vec::from_iter(runs.iter().filter_map(|(run, _)| run.uid.clone()).unique());
        let has_uid =
            |run: &Run| self.uid.as_ref().is_none_or(|uid| run.uid.iter().any(|it| it.starts_with(uid)));
        let Some(uid) = runs.iter().find(|(run, _)| has_uid(run)).map(|(run, _)| run.uid.clone()) else {
            bail!("no job named {name} has that UID. On record are: {}", listed(uids.iter()));
        };
        runs.retain(|(run, _)| run.uid == uid);
        runs.sort_by_key(|(run, _)| Reverse(run.attempt));

        let attempts = listed(runs.iter().map(|(run, _)| run.attempt));
        runs.retain(|(run, _)| self.attempt.is_none_or(|attempt| attempt == run.attempt));
        if runs.is_empty() {
            bail!("{name} has no such attempt. On record are: {attempts}");
        }
        Ok(Choice {
            attempts: runs,
            other_uids: uids.into_iter().filter(|it| Some(it) != uid.as_ref()).collect(),
        })
    }

    fn has_kind(&self, kind: &str) -> bool {
        self.kind.as_ref().is_none_or(|typed| {
            let typed = typed.split('.').next().unwrap_or_default();
            [kind, &format!("{kind}s")].iter().any(|it| it.eq_ignore_ascii_case(typed))
        })
    }
}

/// The first few, each once.
pub(super) fn listed(items: impl Iterator<Item = impl ToString>) -> String {
    let mut items = items.map(|item| item.to_string()).unique();
    let first = items.by_ref().take(MAX_NAMED).join(", ");
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
