//! The logs of containers.

use fishweir_event::source::Mode;
use fishweir_files::Kubernetes;

use crate::log_folder::LogFolder;

#[test]
fn a_last_line_with_no_newline_is_delivered_once_its_container_has_been_restarted() {
    let mut logs = LogFolder::new();
    logs.faults.lock().hides_writers = true;
    let records = "2027-01-04T10:00:00Z stdout P half\n2027-01-04T10:00:01Z stderr F crashed\n";
    logs.append_bytes("pods/shop_db-0_1/main/0.log", records.as_bytes());
    logs.start(logs.files("pods").kubernetes(Kubernetes::default()), Mode::Follow);
    logs.wait(60);
    assert!(logs.read.is_empty());
    logs.append_bytes("pods/shop_db-0_1/main/1.log", b"");
    logs.wait(60);
    assert_eq!(logs.read, ["half", "crashed"]);
}
