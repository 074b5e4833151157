//! Bounds the number of agent processes, and keeps the most recently used ones between runs.

use std::{fs, num::NonZeroUsize, path::PathBuf, sync::Arc, thread, time::Duration};

use chanbox_core::CancellationToken;
use hashlink::LinkedHashMap;
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::session::AgentSession;
use crate::process::ChildProcess;

/// The time that an agent has to end a cancelled turn, before its process is stopped.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct SessionPool {
    max_processes: usize,
    idle_timeout: Duration,
    run_permits: Semaphore,
    /// By the host's session id, least recently used first.
    idle_sessions: Mutex<LinkedHashMap<String, IdleSession>>,
}

struct IdleSession {
    wake: CancellationToken,
    /// Yields `None` if it has stopped the process.
    task: AbortOnDropHandle<Option<AgentSession>>,
    process: Arc<ChildProcess>,
    socket_directory: PathBuf,
}

/// The right to run one process. Dropping it returns `session` to the pool, and cancels an unfinished turn.
pub(super) struct SessionLease<'a> {
    pub session: Option<AgentSession>,
    pool: &'a SessionPool,
    host_session_id: String,
    _permit: SemaphorePermit<'a>,
}

impl SessionPool {
    pub fn new(max_processes: NonZeroUsize, idle_timeout: Duration) -> Self {
        let max_processes = max_processes.get().min(Semaphore::MAX_PERMITS);
        Self {
            max_processes,
            idle_timeout,
            run_permits: Semaphore::new(max_processes),
            idle_sessions: Mutex::default(),
        }
    }

    /// Waits in FIFO order. If the lease has no session, there is capacity for a new process.
    pub async fn acquire_lease(&self, host_session_id: &str) -> SessionLease<'_> {
        let permit = self.run_permits.acquire().await.expect("the semaphore is never closed");
        let mut lease =
            SessionLease { session: None, pool: self, host_session_id: host_session_id.into(), _permit: permit };
        let own_session = self.idle_sessions.lock().remove(host_session_id);
        if let Some(idle) = own_session {
            lease.session = idle.take_session().await;
        } else if let Some(idle) = self.pop_excess_session()
            && let Some(session) = idle.take_session().await
        {
            session.stop().await;
        }
        lease
    }

    fn pop_excess_session(&self) -> Option<IdleSession> {
        let mut idle_sessions = self.idle_sessions.lock();
        idle_sessions.retain(|_, idle| !idle.task.is_finished());
        if idle_sessions.len() <= self.run_permits.available_permits() {
            return None;
        }
        tracing::debug!(max_processes = self.max_processes, "stopping the least recently used ACP agent process");
        idle_sessions.pop_front().map(|(_, idle)| idle)
    }
}

/// Stops the processes here, because the host exits before an aborted task is dropped.
impl Drop for SessionPool {
    fn drop(&mut self) {
        let idle_sessions = &*self.idle_sessions.get_mut();
        thread::scope(|scope| {
            for IdleSession { process, socket_directory, .. } in idle_sessions.values() {
                scope.spawn(move || {
                    process.stop();
                    let _ = fs::remove_dir_all(socket_directory);
                });
            }
        });
    }
}

impl IdleSession {
    async fn take_session(self) -> Option<AgentSession> {
        self.wake.cancel();
        self.task.await.ok()?
    }
}

impl Drop for SessionLease<'_> {
    fn drop(&mut self) {
        let Some(session) = self.session.take() else { return };
        let wake = CancellationToken::new();
        let idle = IdleSession {
            wake: wake.clone(),
            process: session.connection.process.clone(),
            socket_directory: session.tool_server.directory().into(),
            task: AbortOnDropHandle::new(tokio::spawn(hold_idle_session(session, wake, self.pool.idle_timeout))),
        };
        self.pool.idle_sessions.lock().insert(std::mem::take(&mut self.host_session_id), idle);
    }
}

async fn hold_idle_session(
    mut session: AgentSession,
    wake: CancellationToken,
    idle_timeout: Duration,
) -> Option<AgentSession> {
    if matches!(timeout(CANCEL_TIMEOUT, session.cancel_turn()).await, Ok(Ok(()))) {
        let discard_events = async { while session.discard_event().await.is_ok() {} };
        let is_woken = tokio::select! {
            biased;
            _ = timeout(idle_timeout, discard_events) => false,
            () = wake.cancelled() => true,
        };
        if is_woken && !session.connection.process.has_exited() {
            return Some(session);
        }
    }
    session.stop().await;
    None
}
