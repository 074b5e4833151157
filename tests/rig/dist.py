"""Checks the output of `make dist`, and each other installation method, in a directory outside the checkout.

Usage: dist.py [CHECK...]. The checks that use git see only committed files. Their builds share the
checkout's compiled dependencies, and nothing else from it.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import tomllib
from collections.abc import Callable
from pathlib import Path

from services import CHAT, TOKEN, Services

ROOT = Path(__file__).resolve().parents[2]
GIT_URL = ROOT.as_uri()
LICENCES = ("LICENSE-APACHE", "LICENSE-MIT")

CONSUMER = """\
[package]
name = "consumer"
edition = "2024"

[dependencies]
chanbox = {{ git = "{url}", rev = "{revision}", default-features = false, features = ["bundled"] }}
tokio = {{ version = "1", features = ["macros", "rt"] }}
"""

PYTHON_SEND = """\
import asyncio, os, chanbox

async def main():
    secrets = {"token": os.environ["TELEGRAM_BOT_TOKEN"]}
    origins = {"https://api.telegram.org": os.environ["TELEGRAM_SERVER"]}
    async with chanbox.Channel("telegram", secrets=secrets, origins=origins) as channel:
        await channel.send(chanbox.Outbound(os.environ["TELEGRAM_CHAT"], "Hello from a sandbox"))

asyncio.run(main())
"""


def run_command(directory: Path, *command: str | Path) -> str:
    return subprocess.run(command, cwd=directory, check=True, stdout=subprocess.PIPE, text=True).stdout


def require(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def extract_archive(archive: Path, directory: Path) -> Path:
    with tarfile.open(archive) as tar:
        tar.extractall(directory, filter="data")
        return directory / tar.getnames()[0].split("/")[0]


def extract_dist(directory: Path) -> Path:
    (archive,) = (ROOT / "dist").glob("*.tar.gz")
    return extract_archive(archive, directory)


def get_revision() -> str:
    return run_command(ROOT, "git", "rev-parse", "HEAD").strip()


def build_profile_flags(directory: Path, *extra_crates: str) -> list[str]:
    """Dependencies come from the release build.

    Only chanbox's own crates are recompiled, unoptimised for speed.
    """
    crates = [crate.name.rsplit("-", 1)[0] for crate in (extract_dist(directory) / "crates").iterdir()]
    profile = tomllib.loads((ROOT / "Cargo.toml").read_text())["profile"]["release"]
    settings = [f"{key}={json.dumps(value)}" for key, value in profile.items()]
    settings += [f"package.{crate}.opt-level=0" for crate in [*crates, *extra_crates]]
    return [f"--config=profile.release.{setting}" for setting in settings]


def assert_demo_runs(directory: Path, binary: Path) -> None:
    output = subprocess.check_output([binary, "demo"], cwd=directory, env={"HOME": str(directory)}, text=True)
    require("2 were answered" in output, f"the demo printed: {output}")


def assert_command_sends(directory: Path, *command: str | Path) -> None:
    async def collect_sent_texts() -> list[str]:
        async with Services() as services:
            env = {"TELEGRAM_BOT_TOKEN": TOKEN, "TELEGRAM_CHAT": str(CHAT), "TELEGRAM_SERVER": services.origin}
            await asyncio.to_thread(subprocess.check_call, command, cwd=directory, env=env | {"HOME": str(directory)})
            return [message["text"] for message in services.sent]

    sent_texts = asyncio.run(collect_sent_texts())
    require(sent_texts == ["Hello from a sandbox"], f"the service received {sent_texts}")


def check_archive(directory: Path) -> None:
    """The unpacked archive runs the demo, and has completions and the systemd unit."""
    dist = extract_dist(directory)
    assert_demo_runs(directory, dist / "chanbox")
    complete = "source completions/chanbox.bash; COMP_WORDS=(chanbox de); COMP_CWORD=1; _chanbox chanbox de chanbox"
    completions = run_command(dist, "bash", "-c", complete + '; echo "${COMPREPLY[@]}"').split()
    require("demo" in completions, f"bash completions: {completions}")
    require("ExecStart=" in (dist / "docs/chanbox.service").read_text(), "chanbox.service has no ExecStart")


def check_wheel(directory: Path) -> None:
    """The wheel sends through a connector in a clean virtualenv."""
    run_command(directory, sys.executable, "-m", "venv", "venv")
    run_command(
        directory, "venv/bin/pip", "install", "--quiet", "--no-index", *extract_dist(directory).glob("python/*.whl")
    )
    licences = sorted(file.name for file in directory.glob("venv/lib/*/site-packages/chanbox-*.dist-info/licenses/*"))
    require(tuple(licences) == LICENCES, f"the wheel's licences are {licences}")
    assert_command_sends(directory, directory / "venv/bin/python", "-c", PYTHON_SEND)


def check_missing_target(directory: Path) -> None:
    """With a toolchain that lacks the WebAssembly target, the build names the command that adds it."""
    sysroot = Path(run_command(ROOT, "rustc", "--print", "sysroot").strip())
    host = run_command(ROOT, "rustc", "--print", "host-tuple").strip()
    (directory / "sysroot/lib/rustlib").mkdir(parents=True)
    (directory / "sysroot/lib/rustlib" / host).symlink_to(sysroot / "lib/rustlib" / host)
    rustc = directory / "rustc"
    rustc.write_text(f'#!/bin/sh\nexec "{sysroot}/bin/rustc" --sysroot "{directory}/sysroot" "$@"\n')
    rustc.chmod(0o700)
    run_command(directory, "git", "clone", "--quiet", GIT_URL, "clone")
    command = ["cargo", "build", "--release", "--package", "chanbox-bundled"]
    env = os.environ | {"RUSTC": str(rustc), "CARGO_BUILD_BUILD_DIR": str(directory / "build")}
    result = subprocess.run(command, cwd=directory / "clone", env=env, capture_output=True, text=True)
    require(result.returncode and "rustup target add wasm32-wasip2" in result.stderr, f"cargo stderr: {result.stderr}")


def check_crates(directory: Path) -> None:
    """The packaged crates build, without the checkout, into a binary that runs the demo."""
    sources = [extract_archive(crate, directory / "crates") for crate in (extract_dist(directory) / "crates").iterdir()]
    by_name = {source.name.rsplit("-", 1)[0]: source for source in sources}
    for name, source in by_name.items():
        for file in (*LICENCES, "README.md"):
            require((source / file).is_file() and (source / file).stat().st_size > 500, f"{name} lacks {file}")
    cli = by_name.pop("chanbox-cli")
    patches = [f'--config=patch.crates-io.{name}.path="{source}"' for name, source in by_name.items()]
    run_command(
        directory,
        "cargo",
        "build",
        "--release",
        "--manifest-path",
        cli / "Cargo.toml",
        *patches,
        *build_profile_flags(directory),
    )
    assert_demo_runs(directory, cli / "target/release/chanbox")


def check_install(directory: Path) -> None:
    """`cargo install --locked --git` gives a binary that runs the demo."""
    source = ["--git", GIT_URL, "--rev", get_revision(), "chanbox-cli"]
    run_command(
        directory, "cargo", "install", "--locked", "--root", directory, *build_profile_flags(directory), *source
    )
    assert_demo_runs(directory, directory / "bin/chanbox")


def check_library(directory: Path) -> None:
    """A new crate that depends on the library by git URL sends through a connector, with no agent or server in it."""
    (directory / "src").mkdir()
    (directory / "Cargo.toml").write_text(CONSUMER.format(url=GIT_URL, revision=get_revision()))
    shutil.copy(ROOT / "host/chanbox/examples/send.rs", directory / "src/main.rs")
    shutil.copy(ROOT / "Cargo.lock", directory)
    tree = run_command(directory, "cargo", "tree", "--prefix", "none")
    require(not any(f"{crate} v" in tree for crate in ("chanbox-agent", "chanbox-server", "axum", "rmcp")), tree)
    run_command(directory, "cargo", "build", "--release", *build_profile_flags(directory, "consumer"))
    assert_command_sends(directory, directory / "target/release/consumer")


CHECKS: list[Callable[[Path], None]] = [
    check_archive,
    check_wheel,
    check_missing_target,
    check_crates,
    check_install,
    check_library,
]


def main(selected_names: list[str]) -> int:
    by_name = {check.__name__.removeprefix("check_"): check for check in CHECKS}
    workspace = json.loads(run_command(ROOT, "cargo", "metadata", "--no-deps", "--format-version", "1"))
    os.environ["CARGO_BUILD_BUILD_DIR"] = workspace["build_directory"]
    os.environ["CHANBOX_GUEST_TARGET_DIR"] = str(ROOT / "target/guests")
    os.environ.pop("CARGO_TARGET_DIR", None)
    failure_count = 0
    for name in selected_names or by_name:
        start_time = time.monotonic()
        with tempfile.TemporaryDirectory() as directory:
            try:
                by_name[name](Path(directory))
                print(f"ok   {name} ({time.monotonic() - start_time:.0f} s)", flush=True)
            except (AssertionError, subprocess.CalledProcessError) as error:
                failure_count += 1
                print(f"FAIL {name}: {error}", flush=True)
    return min(failure_count, 1)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
