//! Which events the user's variables ask for.

use crate::event::kind::{CE_COLL, COLL, KERNEL_CH, P2P, PROXY_OP, PROXY_STEP, USED};

/// NCCL's mask, from the variables that `setting` looks up. Each can only take events away.
pub(crate) fn events(setting: impl Fn(&str) -> Option<String>, say: &dyn Fn(&str)) -> u64 {
    let word = |name| setting(name).map(|value| value.to_ascii_lowercase());
    let by_detail = match word("NCCL_SCOPE_DETAIL").as_deref() {
        None | Some("links") => USED,
        Some("operations") => USED & !PROXY_STEP,
        Some("off") => 0,
        Some(other) => {
            say(&format!("NCCL_SCOPE_DETAIL is {other:?}, not links, operations or off: using links"));
            USED
        }
    };
    let by_mask = setting("NCCL_PROFILE_EVENT_MASK").map_or(USED, |text| {
        number(&text).map(with_parents).unwrap_or_else(|| {
            say(&format!("NCCL_PROFILE_EVENT_MASK is {text:?}, not a number like 30 or 0x1e: ignoring it"));
            USED
        })
    });
    by_detail & by_mask
}

/// Whether it is on, unless it is left at its default.
pub(crate) fn switch(
    name: &str,
    default: &str,
    setting: &impl Fn(&str) -> Option<String>,
    say: &dyn Fn(&str),
) -> Option<bool> {
    match &*setting(name)?.to_ascii_lowercase() {
        "on" | "true" | "yes" | "1" => Some(true),
        "off" | "false" | "no" | "0" => Some(false),
        other => {
            if other != default {
                say(&format!("{name} is {other:?}, not on or off: using {default}"));
            }
            None
        }
    }
}

/// -1 is a common way to ask for everything.
fn number(text: &str) -> Option<u64> {
    match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse::<i64>().ok().map(i64::cast_unsigned),
    }
}

/// NCCL starts an event's parents whether or not they were asked for.
fn with_parents(mask: u64) -> u64 {
    let transfers = if mask & PROXY_STEP != 0 { PROXY_OP } else { 0 };
    let operations = if mask & (PROXY_STEP | PROXY_OP | KERNEL_CH) != 0 { COLL | P2P } else { 0 };
    let collectives = if mask & CE_COLL != 0 { COLL } else { 0 };
    mask | transfers | operations | collectives
}
