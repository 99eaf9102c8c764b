//! The good nodes that a suspect is tested against.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::case::Case;
use crate::names::hash;

/// The link between them shows what the suspect's should carry.
pub(super) const MIN_PARTNERS: usize = 2;
const MAX_PARTNERS: usize = 3;

/// Fails with what it must wait for. `taken` are in other probes.
pub(super) fn choose<'a>(
    target: &Case<'_>,
    cases: &'a [Case<'_>],
    taken: &BTreeSet<&str>,
) -> Result<Vec<&'a str>, String> {
    let its = target.node;
    // A node of another model would be faster or slower by design.
    let alike = cases.iter().filter(|Case { node, .. }| {
        node.name != its.name && (node.has_gpus, &node.model) == (its.has_gpus, &its.model)
    });
    let available = alike.clone().filter(|it| it.node.is_free() && !taken.contains(&*it.node.name));
    let is_good = |case @ Case { node, .. }: &&Case<'_>| {
        !case.needs_probe()
            && !node.fence.is_up()
            && !node.is_out_of_service
            && node.taints.is_subset(&its.taints)
    };
    // The nearest, so that the fewest switches are tested with it. Each probe gets others, in case one was the cause.
    let turn = target.probe.map_or("", |probe| &probe.uid);
    let nearest_first = available.clone().filter(is_good).sorted_by_cached_key(|Case { node, .. }| {
        let distance = its.topology.iter().take_while(|group| !node.topology.contains(group)).count();
        (distance, hash(&[turn, &its.name, &node.name]))
    });
    let mut partners: Vec<_> = nearest_first.take(MAX_PARTNERS).collect();
    if partners.len() < MIN_PARTNERS {
        return Err(format!("{MIN_PARTNERS} good nodes of its model are free"));
    }
    // So that the link that was blamed is measured too.
    let other_end = target.suspicion.as_ref().and_then(|it| it.other_end.as_ref());
    let other_end = available.clone().find(|it| Some(&it.node.name) == other_end && !it.node.fence.is_up());
    partners.extend(other_end.filter(|end| partners.iter().all(|it| it.node.name != end.node.name)));

    // Otherwise a slow uplink of its switch would look like its own fault.
    if let Some(switch) = its.topology.first().filter(|_| !its.fence.is_up()) {
        let is_beside = |case: &Case<'_>| case.node.topology.contains(switch) && !case.node.fence.is_up();
        if alike.clone().any(is_beside) && !partners.iter().any(|it| is_beside(it)) {
            return Err(format!("a good node of its model is free on {switch}"));
        }
    }
    Ok(partners.into_iter().map(|it| it.node.name.as_str()).collect())
}
