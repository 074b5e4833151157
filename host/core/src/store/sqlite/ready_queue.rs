//! An in-memory index of the claimable and running items, with round-robin scheduling. It does no I/O.

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    hash::Hash,
    sync::Arc,
    time::Instant,
};

use crate::{
    contract::ChannelName,
    model::{Chat, ItemId, SessionId},
    store::{AdmissionLimits, ClaimRequest, InboxDepth, MAX_LOAD_PER_CHAT, Result},
};

/// The unit of fairness within a channel: one chat, or one session that no chat of this channel owns.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Flow {
    channel: ChannelName,
    key: FlowKey,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum FlowKey {
    Chat(Arc<str>),
    Session(SessionId),
}

impl Flow {
    pub fn new(channel: &ChannelName, session: &SessionId, owner: Option<&Chat>) -> Self {
        let key = match owner {
            Some(owner) if owner.channel == *channel => FlowKey::Chat(owner.conversation_id.as_str().into()),
            _ => FlowKey::Session(session.clone()),
        };
        Self { channel: channel.clone(), key }
    }

    fn compute_load(&self, item_count: usize) -> usize {
        match self.key {
            FlowKey::Chat(_) => item_count.min(MAX_LOAD_PER_CHAT),
            FlowKey::Session(_) => item_count,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct QueueEntry {
    pub id: ItemId,
    pub flow: Flow,
    pub session: SessionId,
    pub due: Option<Instant>,
    /// True for a resend or a chat command.
    pub is_host_task: bool,
}

type SessionQueue = BTreeMap<ItemId, Option<Instant>>;

#[derive(Default)]
pub(super) struct ReadyQueue {
    waiting: RoundRobin<ChannelName, RoundRobin<Flow, RoundRobin<SessionId, SessionQueue>>>,
    waiting_host_tasks: HashSet<ItemId>,
    running: HashMap<ItemId, QueueEntry>,
    running_sessions: HashSet<SessionId>,
    occupancy: Occupancy,
}

impl ReadyQueue {
    /// Items are ordered by id within a session, so one that is requeued runs first. For one that is waiting, only the due
    /// time changes.
    pub fn push(&mut self, QueueEntry { id, flow, session, due, is_host_task }: QueueEntry) {
        if self.running.contains_key(&id) {
            return;
        }
        if is_host_task {
            self.waiting_host_tasks.insert(id);
        }
        if self
            .waiting
            .get_or_insert(&flow.channel)
            .get_or_insert(&flow)
            .get_or_insert(&session)
            .insert(id, due)
            .is_none()
        {
            self.occupancy.update_flow(&flow, |counts| counts.items += 1);
        }
    }

    /// Replaces the waiting items with those that the database has.
    pub fn reload(&mut self, entries: Vec<QueueEntry>) {
        self.waiting_host_tasks.clear();
        for flows in std::mem::take(&mut self.waiting).values.into_values() {
            for (flow, sessions) in flows.values {
                let item_count: usize = sessions.values.values().map(BTreeMap::len).sum();
                self.occupancy.update_flow(&flow, |counts| counts.items -= item_count);
            }
        }
        entries.into_iter().for_each(|entry| self.push(entry));
    }

    /// Marks the next item that `request` allows as running. Without one, returns the time at which one is due.
    pub fn pop(&mut self, request: &ClaimRequest, now: Instant) -> Result<ItemId, Option<Instant>> {
        if request.only_host_tasks && self.waiting_host_tasks.is_empty() {
            return Err(None);
        }
        let mut next_due: Option<Instant> = None;
        let entry = self.waiting.take_next(|channel, flows| {
            if !request.channels.contains(channel) || request.excluded_channels.contains(channel) {
                return None;
            }
            flows.take_next(|flow, sessions| {
                if self.occupancy.flows.get(flow)?.running >= request.max_runs_per_chat {
                    return None;
                }
                sessions.take_next(|session, items| {
                    if self.running_sessions.contains(session) {
                        return None;
                    }
                    if request.only_host_tasks && !self.waiting_host_tasks.contains(items.first_key_value()?.0) {
                        return None;
                    }
                    if let Some(due) = items.first_key_value()?.1.filter(|due| *due > now) {
                        next_due = Some(next_due.map_or(due, |earliest| earliest.min(due)));
                        return None;
                    }
                    let (id, due) = items.pop_first()?;
                    let is_host_task = self.waiting_host_tasks.remove(&id);
                    Some(QueueEntry { id, flow: flow.clone(), session: session.clone(), due, is_host_task })
                })
            })
        });
        let entry = entry.ok_or(next_due)?;
        let id = entry.id;
        self.occupancy.update_flow(&entry.flow, |counts| counts.items -= 1);
        self.insert_running(entry);
        Ok(id)
    }

    pub fn insert_running(&mut self, entry: QueueEntry) {
        self.occupancy.update_flow(&entry.flow, |counts| {
            counts.items += 1;
            counts.running += 1;
        });
        self.running_sessions.insert(entry.session.clone());
        self.running.insert(entry.id, entry);
    }

    /// Corrects a running item's flag, which is stale if another process has turned its resend into a retry.
    pub fn set_host_task(&mut self, id: ItemId, is_host_task: bool) {
        self.running.entry(id).and_modify(|entry| entry.is_host_task = is_host_task);
    }

    /// Frees a running item's session and capacity.
    pub fn remove_running(&mut self, id: ItemId) -> Option<QueueEntry> {
        let entry = self.running.remove(&id)?;
        self.running_sessions.remove(&entry.session);
        self.occupancy.update_flow(&entry.flow, |counts| {
            counts.items -= 1;
            counts.running -= 1;
        });
        Some(entry)
    }

    /// Counts items that are about to be inserted, if `limits` allow it. The caller must release them.
    pub fn try_reserve(&mut self, channel: &ChannelName, item_count: usize, limits: AdmissionLimits) -> bool {
        let counts = self.occupancy.channels.entry(channel.clone()).or_default();
        let depth = InboxDepth {
            total_load: self.occupancy.total_load,
            channel_load: counts.load,
            channel_items: counts.items,
        };
        if item_count > 0 && !limits.has_capacity(depth) {
            return false;
        }
        counts.items += item_count;
        counts.load += item_count;
        self.occupancy.total_load += item_count;
        true
    }

    pub fn release_reservation(&mut self, channel: &ChannelName, item_count: usize) {
        let counts = self.occupancy.channels.entry(channel.clone()).or_default();
        counts.items -= item_count;
        counts.load -= item_count;
        self.occupancy.total_load -= item_count;
    }
}

/// The numbers of waiting, running and reserved items.
#[derive(Default)]
struct Occupancy {
    total_load: usize,
    channels: HashMap<ChannelName, ChannelCounts>,
    flows: HashMap<Flow, FlowCounts>,
}

#[derive(Default)]
struct ChannelCounts {
    items: usize,
    load: usize,
}

#[derive(Clone, Copy, Default)]
struct FlowCounts {
    items: usize,
    running: usize,
}

impl Occupancy {
    fn update_flow(&mut self, flow: &Flow, update: impl FnOnce(&mut FlowCounts)) {
        let counts = self.flows.entry(flow.clone()).or_default();
        let old_items = counts.items;
        update(counts);
        let new_items = counts.items;
        if new_items == 0 {
            self.flows.remove(flow);
        }
        let channel = self.channels.entry(flow.channel.clone()).or_default();
        channel.items = channel.items + new_items - old_items;
        channel.load = channel.load + flow.compute_load(new_items) - flow.compute_load(old_items);
        self.total_load = self.total_load + flow.compute_load(new_items) - flow.compute_load(old_items);
    }
}

/// A map of non-empty queues that are served in rotation.
struct RoundRobin<K, V> {
    values: HashMap<K, V>,
    /// The keys of `values`, least recently served first.
    order: VecDeque<K>,
}

trait Queue: Default {
    fn is_empty(&self) -> bool;
}

impl Queue for SessionQueue {
    fn is_empty(&self) -> bool {
        BTreeMap::is_empty(self)
    }
}

impl<K, V> Queue for RoundRobin<K, V> {
    fn is_empty(&self) -> bool {
        self.order.is_empty()
    }
}

impl<K, V> Default for RoundRobin<K, V> {
    fn default() -> Self {
        Self { values: HashMap::new(), order: VecDeque::new() }
    }
}

impl<K: Clone + Eq + Hash, V: Queue> RoundRobin<K, V> {
    fn get_or_insert(&mut self, key: &K) -> &mut V {
        self.values.entry(key.clone()).or_insert_with(|| {
            self.order.push_back(key.clone());
            V::default()
        })
    }

    /// Offers each queue to `take` in order, and moves the first that yields to the back.
    fn take_next<T>(&mut self, mut take: impl FnMut(&K, &mut V) -> Option<T>) -> Option<T> {
        let mut keys = self.order.iter().enumerate();
        let (index, taken) = keys.find_map(|(index, key)| Some((index, take(key, self.values.get_mut(key)?)?)))?;
        let key = self.order.remove(index)?;
        if self.values[&key].is_empty() {
            self.values.remove(&key);
        } else {
            self.order.push_back(key);
        }
        Some(taken)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::model::HostId;

    fn create_entry(id: i64, session: &str) -> QueueEntry {
        let session = SessionId::from(session);
        QueueEntry {
            id: ItemId(id),
            flow: Flow::new(&"a".parse().unwrap(), &session, None),
            session,
            due: None,
            is_host_task: false,
        }
    }

    fn create_request() -> ClaimRequest {
        ClaimRequest {
            host: HostId(1),
            limit: 1,
            channels: Arc::new(["a".parse().unwrap()].into()),
            excluded_channels: Vec::new(),
            max_runs_per_chat: 1,
            assume_side_effects: false,
            only_host_tasks: false,
        }
    }

    #[test]
    fn a_reload_keeps_running_items_counted_once() {
        let mut queue = ReadyQueue::default();
        [create_entry(1, "s"), create_entry(2, "t"), create_entry(3, "t")]
            .into_iter()
            .for_each(|entry| queue.push(entry));
        assert_eq!(queue.pop(&create_request(), Instant::now()), Ok(ItemId(1)));
        queue.reload(vec![create_entry(1, "s"), create_entry(9, "t")]);
        assert_eq!(queue.occupancy.total_load, 2);
        assert_eq!(queue.pop(&create_request(), Instant::now()), Ok(ItemId(9)));
        assert_eq!(queue.pop(&create_request(), Instant::now()), Err(None));
        assert!(queue.remove_running(ItemId(1)).and(queue.remove_running(ItemId(9))).is_some());
        assert!(queue.occupancy.flows.is_empty() && queue.occupancy.total_load == 0);
    }

    #[test]
    fn a_delayed_item_is_claimable_from_its_due_time() {
        let mut queue = ReadyQueue::default();
        let now = Instant::now();
        let due = now + Duration::from_secs(5);
        queue.push(QueueEntry { due: Some(due), ..create_entry(1, "s") });
        assert_eq!(queue.pop(&create_request(), now), Err(Some(due)));
        assert_eq!(queue.pop(&create_request(), due), Ok(ItemId(1)));
    }
}
