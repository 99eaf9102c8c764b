//! A job's page. The verdict and findings are plain HTML, so they show where a ticket system allows no script.

mod data;
mod summary;

use crate::{Report, Shell};

const STYLE: &str = include_str!("../../page/job.css");
const SCRIPT: &str = concat!(
    include_str!("../../page/selection.js"),
    include_str!("../../page/profile.js"),
    include_str!("../../page/segments.js"),
    include_str!("../../page/history.js"),
    include_str!("../../page/timeline.js"),
    include_str!("../../page/map.js"),
    include_str!("../../page/links.js"),
    include_str!("../../page/operations.js"),
    include_str!("../../page/pipeline.js"),
    include_str!("../../page/ranks.js"),
    include_str!("../../page/job.js"),
);

impl Report {
    /// The text of an `.html` report: one file that loads nothing.
    pub fn to_html(&self) -> String {
        let name = self.job.as_ref().map(|job| format!("{} · ", job.name)).unwrap_or_default();
        let (title, body) = (format!("{name}ncclscope job report"), summary::of(self));
        Shell { title: &title, body: &body, data: &data::of(self), script: SCRIPT }.with_style(STYLE)
    }
}
