//! Background work for a socket listener, which has one thread and must keep reading frames.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use crate::Result;

const MAX_ATTEMPTS: u32 = 6;
const INITIAL_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(3600);

/// A queue of tasks that each make one request. The listener runs one whenever its socket is idle.
#[derive(Debug)]
pub struct TaskQueue<Task> {
    tasks: VecDeque<Task>,
    due_at: Instant,
    /// The number of failed attempts at the first task.
    failure_count: u32,
}

impl<Task> TaskQueue<Task> {
    /// Creates a queue whose first task is due immediately.
    pub fn new(tasks: impl IntoIterator<Item = Task>) -> Self {
        Self { tasks: tasks.into_iter().collect(), due_at: Instant::now(), failure_count: 0 }
    }

    /// Returns true if no task remains.
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    /// Shortens the `timeout` of a socket read to the time at which the next task is due.
    pub fn limit_timeout(&self, timeout: Duration) -> Duration {
        if self.is_empty() { timeout } else { timeout.min(self.due_at - Instant::now()) }
    }

    /// Runs the first task if it is due. The tasks that `execute` returns run next.
    ///
    /// A failed task is retried after its `retry_after`, or with exponential backoff. After the last attempt it is
    /// dropped, and its error is returned.
    pub fn run_next(&mut self, execute: impl FnOnce(&Task) -> Result<Vec<Task>>) -> Result<()> {
        if Instant::now() < self.due_at {
            return Ok(());
        }
        let Some(task) = self.tasks.pop_front() else { return Ok(()) };
        let previous_failure_count = std::mem::take(&mut self.failure_count);
        match execute(&task) {
            Ok(next_tasks) => next_tasks.into_iter().rev().for_each(|task| self.tasks.push_front(task)),
            Err(error) => {
                let delay = error.retry_after.unwrap_or(INITIAL_RETRY_DELAY * 2_u32.pow(previous_failure_count));
                self.due_at = Instant::now() + delay.min(MAX_RETRY_DELAY);
                if previous_failure_count + 1 == MAX_ATTEMPTS {
                    return Err(error);
                }
                self.failure_count = previous_failure_count + 1;
                self.tasks.push_front(task);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;

    #[test]
    fn returned_tasks_run_before_queued_ones() {
        let mut queue = TaskQueue::new([1, 4]);
        let mut executed = Vec::new();
        while !queue.is_empty() {
            let execute = |&task: &u32| {
                executed.push(task);
                Ok(if task == 1 { vec![2, 3] } else { Vec::new() })
            };
            queue.run_next(execute).unwrap();
        }
        assert_eq!(executed, [1, 2, 3, 4]);
    }

    #[test]
    fn failed_task_waits_for_retry_after() {
        let mut queue = TaskQueue::new([()]);
        queue.run_next(|()| Err(Error::failed("rate limited").with_retry_after(Duration::from_secs(600)))).unwrap();
        queue.run_next(|()| panic!("the task is not due")).unwrap();
        assert!(queue.limit_timeout(Duration::MAX) > Duration::from_secs(300));
    }

    #[test]
    fn task_is_dropped_after_last_attempt() {
        let mut queue = TaskQueue::new([()]);
        let fail = |(): &()| Err(Error::failed("unavailable").with_retry_after(Duration::ZERO));
        let error_count = (0..MAX_ATTEMPTS).filter_map(|_| queue.run_next(fail).err()).count();
        assert_eq!((error_count, queue.is_empty()), (1, true));
    }
}
