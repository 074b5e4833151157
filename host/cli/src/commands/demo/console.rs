//! `chanbox demo --serve`: the real host and console, with a scripted agent and a fake Telegram server.

use std::{f64::consts::TAU, fs, sync::Arc};

use anyhow::{Context, Result};
use chanbox::{Config, Input};
use serde_json::json;

use super::{
    fake_telegram::{CHAT_ID, FakeTelegram, TOKEN},
    scripted_agent::ScriptedAgent,
};
use crate::{commands::serve::serve, output::print_line};

pub async fn run(port: Option<u16>) -> Result<()> {
    let directory = tempfile::tempdir().context("cannot create a temporary directory")?;
    let telegram = FakeTelegram::start().await.context("cannot listen on loopback")?;
    let workspace = directory.path().join("files");
    fs::create_dir(&workspace)?;
    fs::write(workspace.join("sandbox.png"), include_bytes!("sandbox.png"))?;
    fs::write(workspace.join("chime.wav"), generate_chime())?;
    let origin = &telegram.origin;
    let text = format!(
        r#"
        workspace = "files"
        serve.approval_timeout = "1day"

        [channels.telegram]
        connector = "telegram"
        allow_from = [{CHAT_ID}]
        config.token = "{TOKEN}"
        origins."https://api.telegram.org" = "{origin}"
        "#
    );
    let path = directory.path().join("chanbox.toml");
    fs::write(&path, text)?;
    let config = Config::load(&path)?;

    telegram.push_message(1, "Hello! Is anyone there?");
    telegram.push_update(json!({ "update_id": 2, "message": "This update is malformed on purpose." }));
    serve(&config, Some(Arc::new(ScriptedAgent)), port, async |router, address| {
        let welcome = router.create_session("Welcome").await?;
        router.submit_input(&welcome.id, Input::text("What can I try here?")).await?;
        print_line!(
            "The console, with a scripted agent and a fake Telegram server. Ctrl-C stops it and deletes its data.\n"
        )?;
        Ok(print_line!("    http://{address}/#token={}\n", config.load_token()?.expose())?)
    })
    .await
}

/// Generates one second of a decaying tone, as a WAV file of 8-bit samples.
fn generate_chime() -> Vec<u8> {
    const SAMPLE_RATE: u32 = 16_000;
    let times = (0..SAMPLE_RATE).map(|index| f64::from(index) / f64::from(SAMPLE_RATE));
    let samples = times.map(|time| (128.0 + 60.0 * (TAU * 660.0 * time).sin() * (-5.0 * time).exp()) as u8);
    let length = (36 + SAMPLE_RATE).to_le_bytes();
    let rate = SAMPLE_RATE.to_le_bytes();
    let header: [&[u8]; 7] =
        [b"RIFF", &length, b"WAVEfmt \x10\0\0\0\x01\0\x01\0", &rate, &rate, b"\x01\0\x08\0data", &rate];
    header.concat().into_iter().chain(samples).collect()
}
