//! Who ran a test. perftest prints its own device and both ends' addresses, but no host.
//!
//! The hosts come from the file's name, with the client first unless the addresses in other files show otherwise.
//! Where the name has none, an end is called by its address, which is the same in every file.

use std::collections::{BTreeSet, HashMap};

use itertools::Itertools;
use ncclscope_model::Place;

use super::Output;
use crate::import::file_name;

/// Words of a file's name that are no host.
const FILLERS: [&str; 10] =
    ["ib", "write", "read", "send", "atomic", "bw", "lat", "perftest", "client", "server"];

pub(super) struct Ends {
    /// The sender and the receiver.
    pub(super) places: [Place; 2],
    pub(super) are_unnamed: bool,
}

/// A host, and its device if that is known.
type NamedEnd = (String, Option<String>);

/// One for each output.
pub(super) fn of(outputs: &[Output]) -> Vec<Ends> {
    let named = own_end_first(outputs);
    let mut devices = HashMap::new();
    for (output, [(host, _), _]) in
        outputs.iter().zip(&named).filter_map(|(it, ends)| Some((it, ends.as_ref()?)))
    {
        devices.extend(
            output.addresses[0].as_ref().zip(output.device.as_ref()).map(|(at, it)| ((host, at), it)),
        );
    }
    let place = |node: &String, nic: Option<&String>| Place {
        node: node.clone(),
        nics: Vec::from_iter(nic.cloned()),
        ..Place::default()
    };
    let ends = |(output, named): (&Output, &Option<[NamedEnd; 2]>)| {
        let mut places = match (named, &output.addresses) {
            (Some([(own, own_device), (other, other_device)]), [_, address]) => {
                let own_device = output.device.as_ref().or(own_device.as_ref());
                let seen = address.as_ref().and_then(|address| devices.get(&(other, address)).copied());
                // With nothing to go by, both ends were given the same -d.
                let other_device = seen.or(other_device.as_ref()).or(address.as_ref()).or(own_device);
                [place(own, own_device), place(other, other_device)]
            }
            (None, [Some(own), Some(other)]) => [place(own, None), place(other, None)],
            _ => {
                let places = file_name::unnamed_hosts(&output.file).map(|node| place(&node, None));
                return Ends { places, are_unnamed: true };
            }
        };
        places.rotate_left(usize::from(!output.is_sender()));
        Ends { places, are_unnamed: false }
    };
    outputs.iter().zip(&named).map(ends).collect()
}

fn own_end_first(outputs: &[Output]) -> Vec<Option<[NamedEnd; 2]>> {
    let mut peers = HashMap::<_, BTreeSet<_>>::new();
    for output in outputs {
        peers.entry((&output.file, &output.device)).or_default().extend(output.addresses.iter().flatten());
    }
    // A file with many pairs in it is not named after two of their hosts.
    let named =
        outputs.iter().map(|it| in_file_name(it).filter(|_| peers[&(&it.file, &it.device)].len() <= 2));
    let mut named = named.collect_vec();

    // An address belongs to a host that all its files are named after.
    let mut owners = HashMap::<_, BTreeSet<_>>::new();
    for (output, ends) in outputs.iter().zip(&named) {
        let Some(hosts) = ends.clone().map(|ends| ends.map(|(host, _)| host)) else { continue };
        for address in output.addresses.iter().flatten() {
            owners.entry(address).or_insert_with(|| hosts.clone().into()).retain(|host| hosts.contains(host));
        }
    }
    for (output, ends) in outputs.iter().zip(&mut named) {
        let Some(ends) = ends else { continue };
        let owner = |end: usize| owners.get(output.addresses[end].as_ref()?)?.iter().exactly_one().ok();
        let is_first = owner(0).map(|host| *host == ends[0].0).or(owner(1).map(|host| *host != ends[0].0));
        ends.rotate_left(usize::from(!is_first.unwrap_or(output.is_client())));
    }
    named
}

/// From `gpu1_gpu2.txt`, `gpu1_gpu2_mlx5_0.txt` or `ib_write_bw_gpu1_mlx5_0_to_gpu2_mlx5_1.client.log`.
fn in_file_name(output: &Output) -> Option<[NamedEnd; 2]> {
    let is_digit = |letter: char| letter.is_ascii_digit();
    let family = output.device.as_deref().map_or("mlx5_", |device| device.trim_end_matches(is_digit));
    let (mut name, mut devices) = (file_name::stem(&output.file).to_owned(), Vec::new());
    while let Some(start) =
        ['_', '-', '.'].iter().filter_map(|mark| name.find(&format!("{mark}{family}"))).min()
        && !family.is_empty()
    {
        let end = name.len() - name[start + 1 + family.len()..].trim_start_matches(is_digit).len();
        devices.push(name.drain(start..end).skip(1).collect::<String>());
    }
    let is_kept = |word: &&str| !FILLERS.contains(word);
    let name = name.split('.').filter(is_kept).join(".").split('_').filter(is_kept).join("_");
    let [first, second] = file_name::hosts(&name)?;
    Some([(first, devices.first().cloned()), (second, devices.last().cloned())])
}
