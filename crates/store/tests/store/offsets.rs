//! Searching, clearing and resetting offsets.

use std::time::Duration;

use fishweir_event::{Changes, Checkpoint, StreamId, Timestamp};
use fishweir_offsets::{Holder, Node, Row, Status};
use fishweir_store::{CommitGroup, OffsetColumn, OffsetError, OffsetQuery, Offsets, StateWriter, verify};
use proptest::prelude::*;
use tempfile::{TempDir, tempdir};

use crate::harness::{NOW, seeded};

const HOUR_NS: i64 = 3_600_000_000_000;

struct Fixture {
    state: StateWriter,
    offsets: Offsets,
    dir: TempDir,
}

fn at(id: u64, node: &str, file: &str, offset: u64) -> Checkpoint {
    let row = Row::new(node, "app", file, Status::InProgress, Timestamp::now().as_nanos());
    let row = Row { offset, size: offset + 5, ..row };
    Checkpoint { stream: StreamId(id), range: offset..offset, row, state: vec![1] }
}

/// What the source of `node` says after reading `app.log` to `offset`.
fn progress(id: u64, node: &str, offset: u64) -> Changes {
    let mut changes = Changes::default();
    changes.checkpoints.push(at(id, node, "/logs/app.log", offset));
    changes.cursors.push(("first sync".into(), Some(Vec::new())));
    let synced_ns = Some(NOW.as_nanos());
    changes.node = Some(Node { name: node.into(), device: "array".into(), error: None, synced_ns });
    changes
}

impl Fixture {
    fn new() -> Self {
        let dir = tempdir().unwrap();
        let state = StateWriter::open(&dir).unwrap();
        Self { state, offsets: Offsets::open(&dir).unwrap(), dir }
    }

    fn with_two_nodes() -> Self {
        let mut fixture = Self::new();
        fixture.commit("n1", [progress(1, "n1", 10)]);
        fixture.commit("n2", [progress(2, "n2", 20)]);
        fixture
    }

    fn commit(&mut self, source: &str, changes: impl IntoIterator<Item = Changes>) {
        let mut group = CommitGroup::new();
        changes.into_iter().for_each(|mut changes| group.add(source, source, 0, &mut changes));
        self.state.commit(&group, NOW).unwrap();
    }

    fn acknowledgement(&self) -> Changes {
        let mut changes = Changes::default();
        changes
            .rewound
            .extend(self.state.offset_requests(0).unwrap().into_iter().map(|(_, request)| request));
        changes
    }

    fn rows(&self) -> Vec<(u64, u64, Status)> {
        let rows = self.offsets.list(&OffsetQuery::default()).unwrap().rows;
        rows.iter().map(|it| (it.stream.0, it.row.offset, it.row.status)).collect()
    }

    fn freshness(&self) -> Vec<(bool, bool)> {
        let nodes = self.offsets.nodes().unwrap();
        nodes.iter().map(|node| (node.synced.is_some(), node.device_synced.is_some())).collect()
    }
}

#[test]
fn a_late_commit_cannot_undo_a_clear() {
    let mut fixture = Fixture::with_two_nodes();
    assert_eq!(fixture.offsets.clear("n1").unwrap(), 1);
    fixture.commit("n1", [progress(1, "n1", 11), progress(3, "n1", 5)]);
    fixture.commit("n2", [progress(2, "n2", 21)]);
    assert_eq!(fixture.rows(), [(2, 21, Status::InProgress)]);
    assert_eq!(fixture.state.load("n1").unwrap(), Default::default());
    assert_eq!(fixture.freshness(), [(false, false), (true, false)], "the device waits for ingest");

    // The acknowledgement shares its commit with batches from before and after it.
    fixture.commit("n1", [progress(3, "n1", 6), fixture.acknowledgement(), progress(1, "n1", 4)]);
    assert_eq!(fixture.rows(), [(1, 4, Status::InProgress), (2, 21, Status::InProgress)]);
    assert_eq!(fixture.freshness(), [(true, true); 2]);
    assert_eq!(fixture.state.offset_requests(0).unwrap(), []);
}

#[test]
fn a_late_commit_cannot_undo_a_reset() {
    let mut fixture = Fixture::with_two_nodes();
    fixture.offsets.reset(StreamId(1)).unwrap();
    let mut forgetting = Changes::default();
    forgetting.forgotten.push(StreamId(1));
    for late in [progress(1, "n1", 11), forgetting] {
        fixture.commit("n1", [late]);
        assert_eq!(fixture.rows()[0], (1, 0, Status::Cleared));
    }
    fixture.commit("n1", [progress(1, "n1", 12), fixture.acknowledgement()]);
    assert_eq!(fixture.rows()[0], (1, 0, Status::Cleared));
    assert!(verify(&fixture.dir).unwrap().is_sound());

    fixture.commit("n1", [progress(1, "n1", 3)]);
    assert_eq!(fixture.rows()[0], (1, 3, Status::InProgress));
}

#[test]
fn acknowledging_one_clear_does_not_answer_a_later_one() {
    let mut fixture = Fixture::with_two_nodes();
    fixture.offsets.clear("n1").unwrap();
    let acknowledgement = fixture.acknowledgement();
    fixture.offsets.clear("n1").unwrap();
    fixture.commit("n1", [acknowledgement, progress(1, "n1", 4)]);
    assert_eq!(fixture.rows(), [(2, 20, Status::InProgress)]);
}

#[test]
fn a_source_that_starts_needs_only_the_rows() {
    let mut fixture = Fixture::with_two_nodes();
    fixture.offsets.reset(StreamId(1)).unwrap();
    assert_eq!(fixture.state.resume("n1").unwrap().checkpoints[0].row.status, Status::Cleared);
    fixture.commit("n1", [progress(1, "n1", 3)]);
    assert_eq!(fixture.rows()[0], (1, 3, Status::InProgress));
}

#[test]
fn a_name_leads_to_the_file_that_has_it_now_or_to_an_error_that_says_why_not() {
    let mut fixture = Fixture::with_two_nodes();
    let mut earlier = Changes::default();
    earlier.checkpoints.extend([at(8, "n1", "/logs/app.log", 99), at(9, "n1", "/logs/old.log", 9)]);
    earlier.checkpoints.iter_mut().for_each(|checkpoint| checkpoint.row.holder = Holder::Gone);
    fixture.commit("n1", [earlier]);
    let find =
        |file, node| fixture.offsets.find(file, node).map(|it| it.stream.0).map_err(|it| it.to_string());
    assert_eq!(find("/logs/app.log", Some("n1")), Ok(1));
    assert!(find("/logs/app.log", None).unwrap_err().ends_with("name one; the nodes are n1, n2"));
    assert!(find("/logs/app.log", Some("n3")).unwrap_err().starts_with("there is no node \"n3\""));
    assert!(find("/logs/app", None).unwrap_err().contains("has no offset"));
    assert!(find("/logs/old.log", None).unwrap_err().contains("is gone"));
    assert!(matches!(fixture.offsets.reset(StreamId(9)), Err(OffsetError::Gone(_))));
    assert!(matches!(fixture.offsets.clear("n3"), Err(OffsetError::UnknownNode { .. })));
    assert_eq!(fixture.state.offset_requests(0).unwrap(), []);
}

#[test]
fn filters_combine_and_the_window_limits_only_complete_rows() {
    let mut fixture = Fixture::with_two_nodes();
    let mut old = Changes::default();
    for (id, status) in (10..).zip(Status::ALL) {
        let mut checkpoint = at(id, "n1", &format!("/logs/Ärger_100%.{id}"), 0);
        (checkpoint.row.status, checkpoint.row.kind) = (status, "audit".into());
        checkpoint.row.updated_ns -= 25 * HOUR_NS;
        old.checkpoints.push(checkpoint);
    }
    fixture.commit("n1", [old]);
    let ids = |change: fn(&mut OffsetQuery)| {
        let mut query = OffsetQuery::default();
        change(&mut query);
        fixture.offsets.list(&query).unwrap().rows.iter().map(|it| it.stream.0).collect::<Vec<_>>()
    };
    assert_eq!(ids(|query| query.window = Some(Duration::from_hours(24))), [1, 2, 10, 12, 13]);
    assert_eq!(ids(|query| query.window = Some(Duration::MAX)).len(), 6);
    assert_eq!(ids(|query| query.device = "ARR".into()).len(), 6);
    assert_eq!(ids(|query| query.file = "%".into()), [10, 11, 12, 13]);
    assert_eq!(ids(|query| (query.device, query.file) = (" N2 ".into(), "APP".into())), [2]);
    assert_eq!(ids(|query| (query.file, query.status) = ("äRGER".into(), Some(Status::Skipped))), [12]);
    assert_eq!(ids(|query| query.kind = Some("app".into())), [1, 2]);
}

#[test]
fn this_machine_lags_only_while_its_files_have_more() {
    let (mut fixture, mut changes) = (Fixture::new(), progress(1, "local", 4));
    let file = fixture.dir.path().join("app.log");
    let row = &mut changes.checkpoints[0].row;
    (row.file, row.size) = (file.to_str().unwrap().into(), 4);
    fixture.commit("local", [changes]);
    fixture.state.resume("local").unwrap();
    for (text, is_lagging, unread_bytes) in [("one\n", false, 0), ("one\nmore\n", true, 5)] {
        std::fs::write(&file, text).unwrap();
        let local = fixture.offsets.node("local").unwrap();
        assert_eq!((local.lag_s > Some(0), local.unread_bytes), (is_lagging, unread_bytes));
    }
}

proptest! {
    #![proptest_config(seeded(8))]

    #[test]
    fn pages_laid_end_to_end_are_the_whole_sorted_list(
        rows in prop::collection::vec((0..3u8, 0..20u8, 0..4u64), 0..60),
        limit in 1..9usize,
    ) {
        let (mut fixture, mut changes) = (Fixture::new(), Changes::default());
        for (id, (node, file, offset)) in (0..).zip(&rows) {
            changes.checkpoints.push(at(id, &node.to_string(), &file.to_string(), *offset));
        }
        fixture.commit("files", [changes]);
        for (sort, is_descending) in OffsetColumn::ALL.iter().flat_map(|it| [(it.0, false), (it.0, true)]) {
            let mut query = OffsetQuery::default();
            (query.sort, query.is_descending) = (sort, is_descending);
            let whole = fixture.offsets.list(&query).unwrap().rows;
            let is_in_order = |a: &u64, b: &u64| if is_descending { a >= b } else { a <= b };
            prop_assert!(sort != OffsetColumn::Offset || whole.iter().map(|it| it.row.offset).is_sorted_by(is_in_order));
            let mut paged = Vec::new();
            for skip in (0..=rows.len()).step_by(limit) {
                (query.skip, query.limit) = (skip, Some(limit));
                let page = fixture.offsets.list(&query).unwrap();
                prop_assert_eq!(page.matched, rows.len() as u64);
                paged.extend(page.rows);
            }
            prop_assert_eq!(paged, whole);
        }
    }
}
