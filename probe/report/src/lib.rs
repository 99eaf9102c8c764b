//! The results of a probe or an import: their JSON, their page, and the sentences that a terminal shares with it.
//!
//! [`Results`] turns measurements and imported runs into one list of runs, from which all else is made. It has no I/O.

#![forbid(unsafe_code)]

mod coverage;
mod failures;
mod json;
mod page;
mod paragraphs;
mod results;
mod run;
mod test_summary;

pub use failures::FailedPair;
pub use page::Invocation;
pub use paragraphs::Paragraph;
pub use results::{MeasuredPair, Results, Source};
pub use test_summary::TestSummary;
