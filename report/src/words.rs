//! Figures as people read them. `page/format.js` spells them alike.

pub use ncclscope_model::words::{bytes, capitalized, count, plain, rate, time};

pub(crate) fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}
