//! Enforces the connection and memory limits, by evicting connections.

use std::{
    cmp::Reverse,
    collections::HashMap,
    io,
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use chanbox_core::CancellationToken;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};

/// The delay after a failed `accept`, during which file descriptors may be released.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub struct ConnectionLimits {
    pub max_connections: usize,
    /// The maximum total of [`ConnectionPermit::reserve_memory`].
    pub max_buffered_bytes: usize,
    /// The timeout of a new connection, and the lower bound of every later timeout.
    pub read_timeout: Duration,
}

pub struct ConnectionLimiter {
    limits: ConnectionLimits,
    table: Mutex<ConnectionTable>,
    /// Notified when a permit or memory is released, or a connection becomes evictable.
    capacity_changed: Notify,
}

#[derive(Default)]
struct ConnectionTable {
    connections: HashMap<u64, Connection>,
    next_id: u64,
    reserved_bytes: usize,
}

struct Connection {
    network: IpAddr,
    /// The time of the accept, or of the last response.
    idle_since: Instant,
    reserved_bytes: usize,
    /// `None` while the host processes a fully received request.
    deadline: Option<Instant>,
    evicted: CancellationToken,
}

/// One connection's slot and reserved memory. Dropping the permit releases both.
pub struct ConnectionPermit {
    limiter: Arc<ConnectionLimiter>,
    id: u64,
}

impl ConnectionLimiter {
    pub fn new(limits: ConnectionLimits) -> Arc<Self> {
        Arc::new(Self { limits, table: Mutex::default(), capacity_changed: Notify::new() })
    }

    /// Accepts the next connection, and evicts another if the limit is reached.
    pub async fn accept_connection(self: &Arc<Self>, socket: &TcpListener) -> (TcpStream, ConnectionPermit) {
        loop {
            match socket.accept().await {
                Ok((stream, peer)) => {
                    let _ = stream.set_nodelay(true);
                    return (stream, self.acquire_permit(peer.ip()).await);
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!(%error, "failed to accept a connection");
                    sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }

    async fn acquire_permit(self: &Arc<Self>, peer: IpAddr) -> ConnectionPermit {
        let id = self.wait_until(|table| {
            if table.connections.len() >= self.limits.max_connections {
                table.evict_connection(|_| 1);
                return None;
            }
            let now = Instant::now();
            let connection = Connection {
                network: get_network(peer),
                idle_since: now,
                reserved_bytes: 0,
                deadline: Some(now + self.limits.read_timeout),
                evicted: CancellationToken::new(),
            };
            table.next_id += 1;
            table.connections.insert(table.next_id, connection);
            Some(table.next_id)
        });
        ConnectionPermit { id: id.await, limiter: self.clone() }
    }

    async fn wait_until<T>(&self, try_acquire: impl Fn(&mut ConnectionTable) -> Option<T>) -> T {
        loop {
            let capacity_changed = self.capacity_changed.notified();
            if let Some(value) = try_acquire(&mut self.table.lock()) {
                return value;
            }
            capacity_changed.await;
        }
    }
}

impl ConnectionTable {
    fn get_connection(&mut self, id: u64) -> &mut Connection {
        self.connections.get_mut(&id).expect("an entry exists until its permit is dropped")
    }

    /// Iterates over the connections that are idle or still sending a request.
    fn iter_evictable(&self) -> impl Iterator<Item = &Connection> {
        self.connections.values().filter(|connection| connection.deadline.is_some())
    }

    /// Evicts the connection with the highest usage in the network with the highest usage. Ties go to the oldest.
    fn evict_connection(&self, get_usage: impl Fn(&Connection) -> usize) {
        // A pending eviction is about to release its resources.
        if self.connections.values().any(|connection| connection.evicted.is_cancelled()) {
            return;
        }
        let mut usage_by_network = HashMap::<_, usize>::new();
        for connection in self.iter_evictable() {
            *usage_by_network.entry(connection.network).or_default() += get_usage(connection);
        }
        let eviction_key = |connection: &&Connection| {
            (usage_by_network[&connection.network], get_usage(connection), Reverse(connection.idle_since))
        };
        if let Some(connection) = self.iter_evictable().max_by_key(eviction_key) {
            connection.evicted.cancel();
        }
    }
}

impl ConnectionPermit {
    fn limits(&self) -> &ConnectionLimits {
        &self.limiter.limits
    }

    /// Resolves when the connection's deadline expires or it is evicted.
    pub async fn wait_until_revoked(&self) {
        let deadline_expired = async {
            loop {
                // No deadline is set less than the read timeout ahead, so checking at that interval misses none.
                let next_check = Instant::now() + self.limits().read_timeout;
                match self.with_connection(|connection| connection.deadline) {
                    Some(deadline) if deadline <= Instant::now() => return,
                    deadline => sleep_until(deadline.map_or(next_check, |deadline| deadline.min(next_check))).await,
                }
            }
        };
        self.with_connection(|connection| connection.evicted.clone()).run_until_cancelled(deadline_expired).await;
    }

    /// Sets the deadline to `timeout` from now.
    pub fn set_timeout(&self, timeout: Duration) {
        self.with_connection(|connection| connection.deadline = Some(Instant::now() + timeout));
    }

    /// Extends the deadline, up to the read timeout from now, so that an initial burst does not permit a long stall.
    pub fn extend_deadline(&self, extension: Duration) {
        let max_deadline = Instant::now() + self.limits().read_timeout;
        self.with_connection(|connection| {
            connection.deadline = connection.deadline.map(|deadline| (deadline + extension).min(max_deadline));
        });
    }

    /// Waits until `byte_count` more bytes of request body fit within the memory limit.
    pub async fn reserve_memory(&self, byte_count: usize) {
        let max_bytes = self.limits().max_buffered_bytes;
        let reservation = self.limiter.wait_until(|table| {
            if table.reserved_bytes + byte_count <= max_bytes {
                table.reserved_bytes += byte_count;
                table.get_connection(self.id).reserved_bytes += byte_count;
                return Some(());
            }
            // Fully received requests release their memory without an eviction.
            let evictable_bytes: usize = table.iter_evictable().map(|connection| connection.reserved_bytes).sum();
            if evictable_bytes + byte_count > max_bytes / 2 {
                table.evict_connection(|connection| connection.reserved_bytes);
            }
            None
        });
        reservation.await;
    }

    /// Exempts the connection from deadlines and eviction until [`finish_request`](Self::finish_request).
    pub fn start_processing(&self) {
        self.with_connection(|connection| connection.deadline = None);
    }

    pub fn is_processing(&self) -> bool {
        self.with_connection(|connection| connection.deadline.is_none())
    }

    /// Releases the body's memory. The client then has `idle_timeout` to send another request or to disconnect.
    pub fn finish_request(&self, idle_timeout: Duration) {
        let mut table = self.limiter.table.lock();
        let connection = table.get_connection(self.id);
        connection.idle_since = Instant::now();
        connection.deadline = Some(connection.idle_since + idle_timeout);
        let released_bytes = std::mem::take(&mut connection.reserved_bytes);
        table.reserved_bytes -= released_bytes;
        drop(table);
        self.limiter.capacity_changed.notify_waiters();
    }

    fn with_connection<T>(&self, access: impl FnOnce(&mut Connection) -> T) -> T {
        access(self.limiter.table.lock().get_connection(self.id))
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        let mut table = self.limiter.table.lock();
        table.reserved_bytes -= table.connections.remove(&self.id).map_or(0, |connection| connection.reserved_bytes);
        drop(table);
        self.limiter.capacity_changed.notify_waiters();
    }
}

/// Returns the soft limit on the process's file descriptors.
pub fn get_descriptor_limit() -> usize {
    getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

/// Groups IPv6 peers by /64 prefix, the smallest allocation that one subscriber gets.
fn get_network(peer: IpAddr) -> IpAddr {
    match peer.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn create_full_limiter<const N: usize>(peers: [&str; N]) -> (Arc<ConnectionLimiter>, [ConnectionPermit; N]) {
        let limiter = ConnectionLimiter::new(ConnectionLimits {
            max_connections: N,
            max_buffered_bytes: 100,
            read_timeout: Duration::from_secs(10),
        });
        let permits = peers.map(|peer| limiter.acquire_permit(peer.parse().unwrap()).now_or_never().unwrap());
        (limiter, permits)
    }

    fn poll_revoked<const N: usize>(permits: &[ConnectionPermit; N]) -> [bool; N] {
        permits.each_ref().map(|permit| permit.wait_until_revoked().now_or_never().is_some())
    }

    #[tokio::test]
    async fn connection_limit_evicts_oldest_evictable_connection_of_largest_network() {
        let (limiter, permits) = create_full_limiter(["192.0.2.1", "2001:db8::1", "2001:db8::2", "2001:db8::3"]);
        permits[1].start_processing();
        for _ in 0..2 {
            assert!(limiter.acquire_permit([192, 0, 2, 2].into()).now_or_never().is_none());
        }
        assert_eq!(poll_revoked(&permits), [false, false, true, false]);
    }

    #[tokio::test]
    async fn memory_limit_evicts_by_network_total_before_body_size() {
        let (_, permits) = create_full_limiter(["192.0.2.1", "192.0.2.2", "192.0.2.2", "192.0.2.2"]);
        for (permit, byte_count) in permits.iter().zip([40, 15, 25, 20]) {
            permit.reserve_memory(byte_count).await;
        }
        assert!(permits[0].reserve_memory(1).now_or_never().is_none());
        assert_eq!(poll_revoked(&permits), [false, false, true, false]);
    }

    #[tokio::test]
    async fn reservation_waits_for_memory_of_requests_in_processing() {
        let (_, permits) = create_full_limiter(["192.0.2.1"; 2]);
        permits[0].reserve_memory(90).await;
        permits[0].start_processing();
        let mut reservation = std::pin::pin!(permits[1].reserve_memory(20));
        assert!(reservation.as_mut().now_or_never().is_none());
        assert_eq!(poll_revoked(&permits), [false; 2]);
        permits[0].finish_request(Duration::from_secs(60));
        assert!(reservation.now_or_never().is_some());
    }
}
