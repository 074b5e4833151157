//! Builds the command that starts a compiler process.
//!
//! An embedder has no chanbox executable, and `fork` without `exec` can deadlock in a threaded process. The child is
//! therefore the current executable, in which the initializer in [`child`](super::child) runs instead of `main`. If this
//! crate is in a shared library, as it is in Python, the dynamic loader preloads that library to run its initializer.

use std::{
    env,
    ffi::{CStr, OsStr},
    io,
    mem::MaybeUninit,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use tokio::process::Command;

use super::child::{JOB_VARIABLE, Job};

const PRELOAD_VARIABLE: &str = if cfg!(target_vendor = "apple") { "DYLD_INSERT_LIBRARIES" } else { "LD_PRELOAD" };

/// The executable may need these to load. All other variables are removed, because they can contain secrets.
const INHERITED_VARIABLES: [&str; 2] = ["LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH"];

/// Each thread adds to the peak memory of a compilation, so the memory limits assume at most this many.
const MAX_THREADS: usize = 8;

pub(super) fn build_compiler_command(job: &Job) -> io::Result<Command> {
    if env::var_os(JOB_VARIABLE).is_some() {
        // This process is a child whose initializer did not run. Starting another would recurse without bound.
        return Err(io::Error::other(format!("{JOB_VARIABLE} is set, but the compiler's initializer did not run")));
    }
    // The link in /proc refers to the running executable even after an upgrade has replaced its file.
    let executable = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { env::current_exe()? };
    let thread_count = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let mut command = Command::new(executable);
    command
        .arg0("chanbox-compiler")
        // If the initializer does not run, an unknown option makes most programs exit before they have any effect.
        .arg("--compile-connector")
        .env_clear()
        .envs(INHERITED_VARIABLES.into_iter().filter_map(|name| Some((name, env::var_os(name)?))))
        .env(JOB_VARIABLE, serde_json::to_string(job)?)
        .env("RAYON_NUM_THREADS", thread_count.to_string())
        // A terminal's SIGINT must not reach the child, whose exit would be reported as a failure of the connector.
        .process_group(0);
    if let Some(library) = find_shared_library()?
        && let Some((directory, file_name)) = library.parent().zip(library.file_name())
    {
        // The path is relative because the loader splits the variable at spaces and colons, which a directory may contain.
        command.current_dir(directory).env(PRELOAD_VARIABLE, Path::new(".").join(file_name));
    }
    Ok(command)
}

/// Returns the path of the shared library that contains this crate, or `None` if the executable contains it.
fn find_shared_library() -> io::Result<Option<PathBuf>> {
    let mut info = MaybeUninit::<libc::Dl_info>::uninit();
    #[expect(unsafe_code)]
    // SAFETY: `dladdr` initializes `info` if it returns nonzero. `dli_fname` is then null or a C string that lives as
    // long as the object that contains this function.
    let object_name = unsafe {
        if libc::dladdr(find_shared_library as *const libc::c_void, info.as_mut_ptr()) == 0 {
            return Ok(None);
        }
        info.assume_init().dli_fname.as_ref().map(|name| CStr::from_ptr(name))
    };
    let object_name = OsStr::from_bytes(object_name.unwrap_or_default().to_bytes());
    // For the executable, glibc and musl report `argv[0]`, and macOS reports its path.
    if object_name.is_empty()
        || env::args_os().next().is_some_and(|program| program == object_name)
        || env::current_exe().is_ok_and(|executable| executable == object_name)
    {
        return Ok(None);
    }
    std::path::absolute(object_name).map(Some)
}
