//! The limits of one compilation, which grow with the size of the file.

use std::time::Duration;

use bytesize::ByteSize;

use crate::runtime::system_memory::get_memory_limit;

// About twice the memory that the SDKs' connectors need with the maximum number of threads.
const BASE_MEMORY: ByteSize = ByteSize::mib(160);
const MEMORY_PER_FILE_BYTE: u64 = 128;

// About ten times the CPU time that the SDKs' connectors need on a current x86-64 core.
const BASE_CPU_TIME: Duration = Duration::from_secs(20);
const CPU_TIME_PER_MIB: Duration = Duration::from_secs(40);

const BASE_CODE_SIZE: ByteSize = ByteSize::mib(32);
const CODE_PER_FILE_BYTE: u64 = 8;
const MAX_CODE_SIZE: ByteSize = ByteSize::mib(256);

/// The upper limits of one compiler process. A small file gets less memory and CPU time, in proportion to its size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CompileLimits {
    /// The process's data segment. The default is 2 GiB, or 3/4 of the cgroup's or machine's memory if that is less.
    pub memory: ByteSize,
    /// The CPU time of all of its threads, in whole seconds. The default is 10 minutes.
    pub cpu_time: Duration,
    /// The elapsed time. The default is 15 minutes.
    pub timeout: Duration,
}

impl Default for CompileLimits {
    fn default() -> Self {
        Self {
            memory: ByteSize(get_memory_limit() / 4 * 3).min(ByteSize::gib(2)),
            cpu_time: Duration::from_mins(10),
            timeout: Duration::from_mins(15),
        }
    }
}

impl CompileLimits {
    pub(super) fn scale_to_file(&self, file_size: ByteSize) -> Self {
        let cpu_time = BASE_CPU_TIME + CPU_TIME_PER_MIB.mul_f64(file_size.as_mib());
        Self {
            memory: (BASE_MEMORY + file_size * MEMORY_PER_FILE_BYTE).min(self.memory),
            cpu_time: Duration::from_secs(cpu_time.min(self.cpu_time).as_secs()),
            timeout: self.timeout,
        }
    }
}

/// Returns the limit on the compiler's output, which the host keeps in memory and in the cache.
pub(super) fn compute_max_code_size(file_size: ByteSize) -> ByteSize {
    (BASE_CODE_SIZE + file_size * CODE_PER_FILE_BYTE).min(MAX_CODE_SIZE)
}
