//! Says how far the reading of a long job has come.

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

/// The default says nothing.
#[derive(Default)]
pub struct ProgressLine {
    say: Option<fn(&str)>,
    /// What was last said to be read.
    announced: Mutex<String>,
}

impl ProgressLine {
    pub fn shown(say: fn(&str)) -> Self {
        Self { say: Some(say), announced: Mutex::default() }
    }

    /// A bar on a terminal, and elsewhere a line for each subject. A short job needs neither.
    pub(super) fn of(&self, what: &str, pieces: u64) -> ProgressBar {
        let Some(say) = self.say.filter(|_| pieces > 1) else {
            return ProgressBar::hidden();
        };
        let style = ProgressStyle::with_template("ncclscope: reading {msg} {bar:24} {pos}/{len}");
        let bar =
            ProgressBar::new(pieces).with_style(style.expect("it is valid")).with_message(what.to_owned());
        if bar.is_hidden() && std::mem::replace(&mut *self.announced.lock(), what.into()) != what {
            say(&format!("reading {what}, in {pieces} pieces"));
        }
        bar
    }
}
