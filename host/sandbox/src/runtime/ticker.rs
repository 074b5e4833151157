//! Advances the engine's epoch while a guest is executing, and sleeps otherwise.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread::{self, Thread},
    time::Duration,
};

use wasmtime::Engine;

/// The maximum time between a guest's yields, except within one bulk memory instruction.
const TICK_INTERVAL: Duration = Duration::from_millis(1);

pub(super) struct EpochTicker {
    state: Arc<TickerState>,
    thread: Thread,
}

#[derive(Default)]
struct TickerState {
    executing_count: AtomicUsize,
    is_parked: AtomicBool,
    is_stopped: AtomicBool,
}

/// Keeps the epoch advancing until dropped.
pub(super) struct ExecutionGuard<'a>(&'a TickerState);

impl EpochTicker {
    pub fn start(engine: Engine) -> io::Result<Self> {
        let state = Arc::new(TickerState::default());
        let thread_state = state.clone();
        let thread =
            thread::Builder::new().name("chanbox-epoch".into()).spawn(move || thread_state.run_tick_loop(&engine))?;
        Ok(Self { state, thread: thread.thread().clone() })
    }

    pub fn begin_execution(&self) -> ExecutionGuard<'_> {
        self.state.executing_count.fetch_add(1, SeqCst);
        if self.state.is_parked.load(SeqCst) && self.state.is_parked.swap(false, SeqCst) {
            self.thread.unpark();
        }
        ExecutionGuard(&self.state)
    }
}

impl TickerState {
    fn run_tick_loop(&self, engine: &Engine) {
        while !self.is_stopped.load(SeqCst) {
            // A guest that enters after this store sees it and unparks the thread; one that entered before is counted.
            self.is_parked.store(true, SeqCst);
            if self.executing_count.load(SeqCst) == 0 {
                thread::park();
            }
            self.is_parked.store(false, SeqCst);
            thread::sleep(TICK_INTERVAL);
            if self.executing_count.load(SeqCst) > 0 {
                engine.increment_epoch();
            }
        }
    }
}

impl Drop for ExecutionGuard<'_> {
    fn drop(&mut self) {
        self.0.executing_count.fetch_sub(1, SeqCst);
    }
}

impl Drop for EpochTicker {
    fn drop(&mut self) {
        self.state.is_stopped.store(true, SeqCst);
        self.thread.unpark();
    }
}
