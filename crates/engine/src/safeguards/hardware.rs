//! Finds how many cores the process may use.

use std::fs;
use std::path::Path;

use fishweir_governor::Hardware;

/// The standard library rounds a cgroup's quota to whole cores, and a container's is often less than one.
pub(crate) fn describe() -> Hardware {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let quota = quota_millicores(Path::new("/sys/fs/cgroup"), &membership);
    // A quota of 1.5 is counted as one core, so it may also be the larger of the two.
    let quota = quota.filter(|quota| quota / 1000 <= cores);
    Hardware { millicores: quota.unwrap_or(cores.saturating_mul(1000)) }
}

/// The lowest quota of the cgroups in `membership` and their ancestors, in version 1 or 2.
fn quota_millicores(root: &Path, membership: &str) -> Option<u32> {
    let read = |folder: &Path, name| fs::read_to_string(folder.join(name)).ok();
    let quota_of = |folder: &Path| {
        let first_version = || Some(read(folder, "cpu.cfs_quota_us")? + &read(folder, "cpu.cfs_period_us")?);
        let text = read(folder, "cpu.max").or_else(first_version)?;
        let mut numbers = text.split_whitespace().map(|number| number.parse::<u64>().ok());
        u32::try_from(numbers.next()??.saturating_mul(1000).checked_div(numbers.next()??)?).ok()
    };
    let lowest = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let has_cpu = controllers.is_empty() || controllers.split(',').any(|name| name == "cpu");
        let own = has_cpu.then(|| root.join(controllers).join(path.trim_start_matches('/')))?;
        own.ancestors().take_while(|folder| folder.starts_with(root)).filter_map(quota_of).min()
    };
    membership.lines().filter_map(lowest).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_quota_above_the_process_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("pods/cpu.max", "50000 100000\n"),
            ("pods/mine/cpu.max", "max 100000\n"),
            ("cpu,cpuacct/cpu.cfs_quota_us", "150000\n"),
            ("cpu,cpuacct/cpu.cfs_period_us", "100000\n"),
            ("cpu/cpu.cfs_quota_us", "-1\n"),
            ("cpu/cpu.cfs_period_us", "100000\n"),
        ] {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let quota = |membership| quota_millicores(root.path(), membership);
        assert_eq!(quota("0::/pods/mine\n"), Some(500));
        assert_eq!(quota("5:memory:/pods\n4:cpu,cpuacct:/docker/abc\n"), Some(1500));
        assert_eq!([quota("0::/\n"), quota("4:cpu:/\n"), quota("")], [None; 3]);
    }
}
