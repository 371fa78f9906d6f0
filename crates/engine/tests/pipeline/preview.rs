//! Dry runs.

use fishweir_conditions::Condition;
use fishweir_engine::{Outcome, Pipeline};
use fishweir_event::source::{Flow, Start, Turn};
use fishweir_event::{Edit, Fault, FaultKind, Source, Timestamp, sink};

/// Gives ten events at once, whatever it is allowed, and then fails.
struct Ten {
    name: &'static str,
    can_preview: bool,
}

impl Source for Ten {
    fn name(&self) -> &str {
        self.name
    }

    fn can_preview(&self) -> bool {
        self.can_preview
    }

    fn open(&mut self, start: Start) -> Result<(), Fault> {
        assert!(self.can_preview && start.state_dir.is_none());
        Ok(())
    }

    fn poll(&mut self, turn: Turn<'_>) -> Result<Flow, Fault> {
        (0..10)
            .for_each(|number| turn.batch.push(number, Timestamp::default(), number.to_string().as_bytes()));
        Err(Fault::new(FaultKind::Temporary, "gone"))
    }
}

#[test]
fn a_preview_follows_edits_and_routes_and_opens_only_the_sources_that_allow_it() {
    let dir = tempfile::tempdir().unwrap();
    let inputs = Pipeline::builder(dir.path().join("state"))
        .source(Ten { name: "queue", can_preview: false })
        .source(Ten { name: "table", can_preview: true })
        .edit(|event| if event.bytes() == b"0" { Edit::Drop } else { Edit::Keep })
        .named_sink("ones", sink::from_fn(|_| panic!("a preview wrote")))
        .route("ones", "message = '1'".parse::<Condition>().unwrap().into())
        .preview(3)
        .unwrap();
    let [queue, table] = &inputs[..] else { panic!("{inputs:?}") };
    assert!(queue.is_skipped && queue.events.is_empty());
    let outcomes: Vec<_> = table.events.iter().map(|event| &event.outcome).collect();
    let [Outcome::DroppedByRule(0), Outcome::Delivered(to), Outcome::Unrouted] = outcomes[..] else {
        panic!("{outcomes:?}")
    };
    assert_eq!((&*to[0].destination, &*table.notices[0].to_string()), ("ones", "table: gone"));
    assert!(!dir.path().join("state").exists());
}

#[test]
fn a_preview_shows_emitted_events_after_their_origin() {
    let inputs = Pipeline::builder("state")
        .source(Ten { name: "table", can_preview: true })
        .transform("split", |_, editor| {
            editor.emit("a").emit("b");
            editor.drop_event();
        })
        .edit(|event| if event.bytes() == b"a" { Edit::Drop } else { Edit::Keep })
        .preview(1)
        .unwrap();
    let seen = inputs[0].events.iter().map(|it| {
        let dropped_by = if let Outcome::DroppedByRule(index) = it.outcome { Some(index) } else { None };
        (it.batch.events().next().unwrap().bytes()[0], &it.rules[..], dropped_by)
    });
    assert_eq!(
        seen.collect::<Vec<_>>(),
        [(b'0', &[0][..], Some(0)), (b'a', &[0, 1], Some(1)), (b'b', &[0], None)]
    );
}
