//! Reads the memory limits that the operating system puts on this process.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rustix::process::{Resource, getrlimit};

/// The assumed size of a machine that has no /proc.
const DEFAULT_MEMORY_BYTES: u64 = 8 << 30;

/// Returns the machine's memory in bytes, or the lowest limit of this process's cgroup and its ancestors if less.
pub(super) fn get_memory_limit() -> u64 {
    let machine_bytes = read_kib_field("/proc/meminfo", "MemTotal:").unwrap_or(DEFAULT_MEMORY_BYTES);
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    read_cgroup_limit(Path::new("/sys/fs/cgroup"), &membership).map_or(machine_bytes, |limit| limit.min(machine_bytes))
}

/// Returns `ulimit -d` in bytes, which counts every private writable mapping, whether or not it is resident.
pub(crate) fn get_data_limit() -> Option<u64> {
    getrlimit(Resource::Data).current
}

/// Returns the default of `guest_memory`. The remainder is for the host's own buffers and for compilation.
pub(crate) fn compute_default_guest_memory() -> u64 {
    get_memory_limit().min(get_data_limit().unwrap_or(u64::MAX)) / 2
}

/// Returns the value in bytes of a line such as `MemTotal:  1024 kB`.
pub(super) fn read_kib_field(path: &str, label: &str) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(label))?;
    Some(value.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

/// `membership` is the text of /proc/self/cgroup, and `root` is the mount point of the cgroup file systems.
fn read_cgroup_limit(root: &Path, membership: &str) -> Option<u64> {
    let limit_files = membership.lines().flat_map(|line| list_limit_files(root, line));
    // An unlimited cgroup has the value `max`. In a container, only some of the ancestors are mounted.
    limit_files.filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok()).min()
}

fn list_limit_files(root: &Path, membership_line: &str) -> Vec<PathBuf> {
    let (mount_point, cgroup, file_name) = match Vec::from_iter(membership_line.splitn(3, ':'))[..] {
        [_, "", cgroup] => (root.to_owned(), cgroup, "memory.max"),
        [_, "memory", cgroup] => (root.join("memory"), cgroup, "memory.limit_in_bytes"),
        _ => return Vec::new(),
    };
    let ancestors = Path::new(cgroup.trim_start_matches('/')).ancestors();
    ancestors.map(|ancestor| mount_point.join(ancestor).join(file_name)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lowest_limit_among_ancestors_applies_in_both_cgroup_versions() {
        let root = tempfile::tempdir().unwrap();
        for (path, value) in [
            ("system.slice/bot.service/memory.max", "max\n"),
            ("system.slice/memory.max", "2048\n"),
            ("memory.max", "4096\n"),
            ("memory/memory.limit_in_bytes", "1024\n"),
        ] {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, value).unwrap();
        }
        assert_eq!(read_cgroup_limit(root.path(), "0::/system.slice/bot.service\n"), Some(2048));
        assert_eq!(read_cgroup_limit(root.path(), "0::/\n"), Some(4096));
        assert_eq!(read_cgroup_limit(root.path(), "5:cpu:/\n4:memory:/docker/not-mounted\n"), Some(1024));
        assert_eq!(read_cgroup_limit(root.path(), "5:cpu:/\n"), None);
    }
}
