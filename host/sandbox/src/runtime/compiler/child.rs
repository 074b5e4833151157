//! The entry point of a compiler process. It runs before `main`, in any program that contains this crate.

use std::{
    env, fs,
    io::{self, Read, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    process, thread,
};

use chanbox_core::Escaped;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use wasmtime::{Engine, component::Component};

use crate::runtime::engine::{build_engine_config, build_pool_config};

/// The environment variable that makes a process a compiler. Its value is a [`Job`] in JSON.
pub(super) const JOB_VARIABLE: &str = "CHANBOX_COMPILER_JOB";

/// The exit status for a component that wasmtime rejects: `EX_DATAERR` in sysexits.h.
pub(super) const INVALID_COMPONENT_STATUS: i32 = 65;

#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    /// The address space of one linear memory in the engine that will run the code.
    pub reservation: u64,
    pub memory_bytes: u64,
    pub cpu_seconds: u64,
}

// SAFETY: the loader calls each entry of this section as a C function, after libc is initialized. The function uses no
// state that `main` or another initializer sets up, and it cannot unwind.
#[expect(unsafe_code)]
#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static INITIALIZER: extern "C" fn() = run_if_requested;

extern "C" fn run_if_requested() {
    let Ok(job) = env::var(JOB_VARIABLE) else { return };
    if let Err(error) = run_job(&job) {
        exit_with_error(&error, 1);
    }
    process::exit(0);
}

fn run_job(job: &str) -> wasmtime::Result<()> {
    let job: Job = serde_json::from_str(job)?;
    // Compiling against a pool also checks the pool's limits on the component's memories, tables and instances.
    let mut config = build_engine_config(job.reservation);
    let engine = Engine::new(config.allocation_strategy(build_pool_config(job.reservation, 1)))?;
    apply_limits(&job)?;

    let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut length = [0; 8];
    socket.read_exact(&mut length)?;
    let mut wasm = vec![0; u64::from_le_bytes(length) as usize];
    socket.read_exact(&mut wasm)?;
    // The socket closes when the parent exits, even by SIGKILL, so no orphan keeps compiling.
    thread::Builder::new().spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        process::exit(1);
    })?;

    let component = Component::from_binary(&engine, &wasm);
    let code = component.unwrap_or_else(|error| exit_with_error(&error, INVALID_COMPONENT_STATUS)).serialize()?;
    socket.write_all(&(code.len() as u64).to_le_bytes())?;
    Ok(socket.write_all(&code)?)
}

fn apply_limits(job: &Job) -> io::Result<()> {
    lower_limit(Resource::Core, 0, 0)?;
    // The soft limit raises SIGXCPU, which identifies the cause. The hard limit applies if that signal is ignored.
    lower_limit(Resource::Cpu, job.cpu_seconds, job.cpu_seconds.saturating_add(1))?;
    // Other kernels do not apply RLIMIT_DATA to `mmap`.
    if cfg!(target_os = "linux") {
        // An embedder's allocator may already have mapped a large arena, which counts against the limit.
        let initial_bytes = crate::runtime::system_memory::read_kib_field("/proc/self/status", "VmData:").unwrap_or(0);
        let data_bytes = job.memory_bytes.saturating_add(initial_bytes);
        lower_limit(Resource::Data, data_bytes, data_bytes)?;
        // If the cgroup runs out of memory, the kernel should kill the compiler instead of the host.
        let _ = fs::write("/proc/self/oom_score_adj", "1000");
    }
    Ok(())
}

fn lower_limit(resource: Resource, soft_limit: u64, hard_limit: u64) -> io::Result<()> {
    let inherited_limit = getrlimit(resource).maximum.unwrap_or(u64::MAX);
    let limit =
        Rlimit { current: Some(soft_limit.min(inherited_limit)), maximum: Some(hard_limit.min(inherited_limit)) };
    Ok(setrlimit(resource, limit)?)
}

fn exit_with_error(error: &wasmtime::Error, status: i32) -> ! {
    // The message can contain names from the component, and must fit in the pipe's buffer.
    let _ = writeln!(io::stderr(), "{}", Escaped::truncated(&format!("{error:#}"), 600));
    process::exit(status)
}
