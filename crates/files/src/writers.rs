//! Which files are open for writing, as far as `/proc` shows.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::LazyLock;

/// The inode that Linux gives to the PID namespace which holds every process.
const HOST_PID_NAMESPACE: u64 = 0xefff_fffc;
/// The number of `CAP_SYS_PTRACE`, which opens other users' descriptors to view.
const TRACE_CAPABILITY: u32 = 19;

/// The processes that this one can look into.
struct View {
    user: u32,
    has_all_users: bool,
    /// In a container, the devices that no process outside it writes to.
    private_devices: Option<Vec<u64>>,
}

static VIEW: LazyLock<Option<View>> = LazyLock::new(|| {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let capabilities = status.lines().find_map(|line| line.strip_prefix("CapEff:"))?;
    let is_contained = fs::metadata("/proc/self/ns/pid").is_ok_and(|it| it.ino() != HOST_PID_NAMESPACE);
    let devices = ["/".into(), std::env::temp_dir()].map(|folder| Some(fs::metadata(folder).ok()?.dev()));
    Some(View {
        user: rustix::process::geteuid().as_raw(),
        has_all_users: u64::from_str_radix(capabilities.trim(), 16).ok()? >> TRACE_CAPABILITY & 1 == 1,
        private_devices: is_contained.then(|| devices.into_iter().flatten().collect()),
    })
});

/// Whether [`open_for_writing`] would show a writer of `file`. Its writers are taken to run as its owner.
pub(crate) fn are_visible(file: &Metadata) -> bool {
    VIEW.as_ref().is_some_and(|view| {
        (view.has_all_users || view.user == file.uid())
            && view.private_devices.as_ref().is_none_or(|devices| devices.contains(&file.dev()))
    })
}

/// The device and inode of each file that a visible process has open for writing.
pub(crate) fn open_for_writing() -> HashSet<(u64, u64)> {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let processes = entries("/proc".into()).filter(|e| e.file_name().as_encoded_bytes()[0].is_ascii_digit());
    processes
        .flat_map(|process| entries(process.path().join("fd")))
        // The link's own permissions tell how the file was opened.
        .filter(|descriptor| descriptor.metadata().is_ok_and(|link| link.mode() & 0o200 != 0))
        .filter_map(|descriptor| fs::metadata(descriptor.path()).ok())
        .map(|file| (file.dev(), file.ino()))
        .collect()
}
