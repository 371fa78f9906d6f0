//! Random histories of writing, rotation and restarts.

use proptest::prelude::*;

use crate::fixture::Fixture;

#[derive(Clone, Debug)]
enum Action {
    Append(usize),
    /// Renames the log, and perhaps moves its bytes to a new file as compression does.
    Rotate {
        to_new_file: bool,
    },
    /// Copies this many sixteenths of the log, reads, copies the rest, and truncates.
    CopyTruncate(usize),
    NewInode,
    Read(usize),
    Restart,
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        4 => prop_oneof![8 => 1..6usize, 1 => 1000..3000usize].prop_map(Action::Append),
        2 => any::<bool>().prop_map(|to_new_file| Action::Rotate { to_new_file }),
        2 => (0..=16usize).prop_map(Action::CopyTruncate),
        1 => Just(Action::NewInode),
        4 => prop_oneof![0..4usize, Just(usize::MAX)].prop_map(Action::Read),
        1 => Just(Action::Restart),
    ]
}

proptest! {
    #![proptest_config(fishweir_test_seeds::config(256, 1))]

    #[test]
    fn any_history_of_appends_rotations_and_restarts_gives_each_line_once(
        has_header in any::<bool>(),
        actions in prop::collection::vec(action(), 1..30),
    ) {
        let mut logs = Fixture::default();
        for action in actions {
            if matches!(action, Action::Rotate { .. } | Action::CopyTruncate(_)) {
                for number in (1..30).rev() {
                    logs.files.rename(format!("app.log.{number}"), format!("app.log.{}", number + 1));
                }
            }
            match action {
                Action::Append(count) => {
                    if has_header && logs.files.get("app.log").is_none_or(<[u8]>::is_empty) {
                        logs.header("app.log");
                    }
                    logs.append("app.log", count);
                }
                Action::Rotate { to_new_file: false } => logs.files.rename("app.log", "app.log.1"),
                Action::Rotate { to_new_file: true } => {
                    logs.copy("app.log", "app.log.1");
                    logs.files.remove("app.log");
                }
                Action::CopyTruncate(sixteenths) => {
                    let bytes = logs.files.get("app.log").unwrap_or_default().to_vec();
                    let (first, rest) = bytes.split_at(bytes.len() * sixteenths / 16);
                    logs.files.append("app.log.1", first);
                    logs.read_some(1);
                    logs.files.append("app.log.1", rest);
                    logs.files.write("app.log", b"");
                }
                Action::NewInode => {
                    logs.copy("app.log", "new");
                    logs.files.rename("new", "app.log");
                    // Unseen and then copied, it could as well be a new log that says the same again.
                    logs.read_some(0);
                }
                Action::Read(most) => drop(logs.read_some(most)),
                Action::Restart => logs.restart(),
            }
        }
        logs.read();
        logs.read();
        logs.check();
    }
}
