//! Channels that try to take all of a resource that they share with others.

use std::{sync::Arc, time::Duration};

use bytesize::ByteSize;
use chanbox::{
    Channel, ChannelError, Delivery, ErrorKind, Limit, Outcome,
    sandbox::{Sandbox, SandboxOptions, SandboxedChannel},
};
use tokio::task::JoinSet;

use crate::context::{assert_error, build_sandbox_options, run_hostile_test_in, send_text};

const POLL_INTERVAL: Duration = Duration::from_millis(5);

fn create_sandbox(guest_memory: ByteSize) -> Arc<Sandbox> {
    let sandbox = Sandbox::new(build_sandbox_options());
    sandbox.set_guest_memory(guest_memory);
    Arc::new(sandbox)
}

fn spawn_sends(sends: &mut JoinSet<Result<Delivery, ChannelError>>, channel: &Arc<SandboxedChannel>, count: usize) {
    for channel in std::iter::repeat_n(channel.clone(), count) {
        sends.spawn(async move { send_text(&channel, "hi").await });
    }
}

#[test]
fn channels_that_fill_every_instance_stay_within_guest_memory() {
    const GUEST_MEMORY: ByteSize = ByteSize::mib(400);
    run_hostile_test_in(create_sandbox(GUEST_MEMORY), async |context| {
        let mut channels = Vec::new();
        for _ in 0..3 {
            let channel = context.load_guest_with_limits("fills_memory", |limits| {
                limits.fuel = 1 << 60;
                limits.send_timeout = Duration::from_secs(2);
            });
            channels.push(channel.await);
        }
        let mut sends = JoinSet::new();
        channels.iter().for_each(|channel| spawn_sends(&mut sends, channel, 16));
        let mut peak_bytes = 0;
        let mut messages = Vec::new();
        while !sends.is_empty() {
            // A channel can release memory that another acquires between two readings, but not on two passes in a row.
            let read_total = || channels.iter().map(|channel| channel.health().memory_used).sum::<u64>();
            peak_bytes = peak_bytes.max(read_total().min(read_total()));
            messages
                .extend(std::iter::from_fn(|| sends.try_join_next()).map(|send| send.unwrap().unwrap_err().message));
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        assert!((120 << 20..=GUEST_MEMORY.as_u64()).contains(&peak_bytes), "{peak_bytes} bytes");
        assert!(messages.iter().any(|message| message.contains("`guest_memory` (400.0 MiB")), "{messages:?}");
    });
}

#[test]
fn channel_within_its_memory_share_preempts_one_beyond_it() {
    run_hostile_test_in(create_sandbox(ByteSize::mib(144)), async |context| {
        let large_channel = context.load_guest_with_limits("fills_memory", |limits| limits.fuel = 1 << 60).await;
        let small_channel =
            context.load_guest_with_limits("grows_memory", |limits| limits.memory = ByteSize::mib(40)).await;
        let mut sends = JoinSet::new();
        spawn_sends(&mut sends, &large_channel, 1);
        while large_channel.health().memory_used < 120 << 20 {
            tokio::time::sleep(POLL_INTERVAL).await;
        }

        let get_message = |result| assert_error::<Delivery>(result, ErrorKind::Limit(Limit::Memory), Outcome::NotSent);
        assert!(get_message(send_text(&small_channel, "hi").await).contains("`limits.memory`"));
        assert!(small_channel.health().memory_peak > 36 << 20);
        assert!(get_message(sends.join_next().await.unwrap().unwrap()).contains("`guest_memory`"));
    });
}

#[test]
fn sleeping_channels_cannot_occupy_every_instance_slot() {
    // Half of this address space holds 15 instances.
    let sandbox = Sandbox::new(SandboxOptions { address_space: 4 << 30, ..build_sandbox_options() });
    run_hostile_test_in(Arc::new(sandbox), async |context| {
        let mut sends = JoinSet::new();
        for _ in 0..3 {
            let channel = context.load_guest("sleeps").await;
            spawn_sends(&mut sends, &channel, 16);
            while channel.health().memory_used == 0 {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }
        // A wait for a slot would fail before any sleeping instance times out.
        send_text(&*context.load_guest("well_behaved").await, "hi").await.unwrap();
    });
}
