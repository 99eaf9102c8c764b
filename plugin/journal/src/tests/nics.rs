//! What a journal says of the NICs that its traffic goes through.

use std::sync::Barrier;
use std::thread;

use super::Journal;
use crate::{Clock, Process, Reader, Route, Writer};

#[test]
fn open_devices_and_the_list_of_hcas_are_read_back_and_a_list_that_is_too_long_is_left_out() {
    let read_back = |process: &Process| {
        let folder = tempfile::tempdir().unwrap();
        let _writer = Writer::create(Some(folder.path()), process, Clock::Monotonic).unwrap();
        let path = folder.path().read_dir().unwrap().next().unwrap().unwrap().path();
        Reader::open(&path).unwrap().process().clone()
    };
    let process =
        Process { verbs_devices: vec![0, 64, 1023], hca_list: "^=mlx5_1:1".into(), ..Process::default() };
    assert_eq!(read_back(&process), process);
    let excessive = Process { verbs_devices: vec![1024], hca_list: "mlx5_1,".repeat(99), ..process };
    assert_eq!(read_back(&excessive), Process::default());
}

#[test]
fn a_send_is_carried_by_the_rank_that_receives_on_the_same_thread() {
    let journal = Journal::new();
    let ranks = [0, 1].map(|rank| journal.writer.join(2, b"", (rank, 4), 2, None));
    let route = |peer, sends| Route { peer, channel: 0, sends, point_to_point: true };
    // A thread that has ended may leave its descriptor to the next.
    let (pages, both_alive) = (&*journal.writer, &Barrier::new(2));
    thread::scope(|scope| {
        for (own, peer) in [(0, 2), (1, 3)] {
            scope.spawn(move || {
                pages.connection(ranks[own], route(peer, false));
                ranks.iter().for_each(|&origin| _ = pages.connection(origin, route(peer, true)));
                both_alive.wait();
            });
        }
    });
    let carriers = journal.reader().carriers().unwrap();
    let mut carried =
        Vec::from_iter(carriers.iter().map(|(it, by)| (it.origin.rank, it.route.peer, by.rank)));
    carried.sort_unstable();
    assert_eq!(carried, [(0, 3, 1), (1, 2, 0)]);
}
