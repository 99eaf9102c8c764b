//! Notes on the parts of a job that could not be seen.

use ncclscope_model::Details;

use crate::job::JobContext;
use crate::source::{Registration, Source};

#[derive(Default)]
struct CoverageSource;

impl Source for CoverageSource {
    fn details(&self, job: &JobContext, details: &mut Details) {
        let silent = job.agents.silent(job.now);
        if silent > 0 {
            details.notes.push(format!(
                "There is no data from {silent} of the job's agents, so nothing is known of their ranks and links."
            ));
        }
        let (seen, named) = (job.roster.size().0, job.roster.largest_communicator());
        if seen < named {
            details.notes.push(format!(
                "Only {seen} of the job's {named} ranks were seen. Links to the others are unmeasured, since it takes \
                 both ends to time one."
            ));
        }
    }
}

inventory::submit!(Registration::of::<CoverageSource>());
