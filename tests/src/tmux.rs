//! Runs a command in a real terminal, on a private tmux server, and inspects the rendered screen.

use std::{fs, process::Command};

use tempfile::TempDir;

use crate::wait::wait_until;

/// Records the terminal modes before and after the command, and keeps the window open afterwards.
const WRAPPER_SCRIPT: &str = r#"trap : INT; stty -g >"$0/before"; sh -c 'echo $$ >"$0/pid"; exec "$@"' "$0" "$@"; status=$?
stty -g >"$0/after"; echo "exit status $status"; exec cat"#;

/// A tmux server with one window. Dropping it kills the server, and prints the screen if the test is failing.
pub struct Tmux(TempDir);

impl Tmux {
    /// Starts `command`, with its environment and working directory, in a window of `width` by `height` cells.
    pub fn start(command: &Command, width: u16, height: u16) -> Self {
        let terminal = Self(TempDir::new().unwrap());
        let mut tmux = terminal.build_command();
        tmux.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        tmux.current_dir(command.get_current_dir().unwrap_or(terminal.0.path()));
        tmux.args(["new-session", "-d", "-x", &width.to_string(), "-y", &height.to_string()]);
        tmux.args(["sh", "-c", WRAPPER_SCRIPT]).arg(terminal.0.path());
        run_tmux(tmux.arg(command.get_program()).args(command.get_args()));
        terminal
    }

    /// Runs a tmux command, and returns its standard output.
    pub fn run(&self, arguments: &[&str]) -> String {
        run_tmux(self.build_command().args(arguments))
    }

    /// Sends `keys`, given by their tmux names.
    pub fn send_keys(&self, keys: &[&str]) {
        self.run(&[&["send-keys"], keys].concat());
    }

    /// Types `text`.
    pub fn type_text(&self, text: &str) {
        self.send_keys(&["-l", "--", text]);
    }

    /// Types `text`, then Enter.
    pub fn type_line(&self, text: &str) {
        self.type_text(text);
        self.send_keys(&["Enter"]);
    }

    /// Pastes `text`, bracketed if the application has enabled that mode.
    pub fn paste(&self, text: &str) {
        let file = self.0.path().join("paste");
        fs::write(&file, text).unwrap();
        self.run(&["load-buffer", file.to_str().unwrap(), ";", "paste-buffer", "-p"]);
    }

    /// Changes the window's size.
    pub fn resize(&self, width: u16, height: u16) {
        self.run(&["resize-window", "-x", &width.to_string(), "-y", &height.to_string()]);
    }

    /// The command's process id.
    pub fn pid(&self) -> rustix::process::Pid {
        rustix::process::Pid::from_raw(self.read_file("pid").trim().parse().unwrap()).unwrap()
    }

    /// Returns the window's visible text.
    pub fn capture_screen(&self) -> String {
        self.run(&["capture-pane", "-p"])
    }

    /// Waits until the screen contains `texts` in order, and returns the screen.
    pub async fn wait_for_texts(&self, texts: &[&str]) -> String {
        let contains_in_order =
            |screen: &str| texts.iter().try_fold(screen, |rest, text| Some(rest.split_once(text)?.1)).is_some();
        self.wait_for_screen(&format!("{texts:?}"), contains_in_order).await
    }

    /// Waits until the screen satisfies `condition`, and returns it. It is also printed, for runs with `--nocapture`.
    pub async fn wait_for_screen(&self, description: &str, condition: impl Fn(&str) -> bool) -> String {
        let mut screen = String::new();
        let is_satisfied = async || {
            screen = self.capture_screen();
            condition(&screen)
        };
        wait_until(description, is_satisfied).await;
        println!("{description}\n{screen}");
        screen
    }

    /// Waits for the command to exit with `status`, and asserts that it restored the terminal modes.
    pub async fn wait_for_clean_exit(&self, status: i32) -> String {
        let screen = self.wait_for_texts(&["exit status "]).await;
        assert!(screen.contains(&format!("exit status {status}\n")), "{screen}");
        assert_eq!(self.read_file("before"), self.read_file("after"));
        assert_eq!(self.run(&["display-message", "-p", "#{alternate_on} #{cursor_flag}"]), "0 1\n");
        self.paste("pasted afterwards");
        assert!(!self.wait_for_texts(&["pasted afterwards"]).await.contains("[200~"), "pastes are still bracketed");
        screen
    }

    fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn build_command(&self) -> Command {
        let mut tmux = Command::new("tmux");
        tmux.env_clear().env("LC_ALL", "C.UTF-8").envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        tmux.args(["-u", "-f", "/dev/null", "-S"]).arg(self.0.path().join("socket"));
        tmux
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        if std::thread::panicking()
            && let Ok(output) = self.build_command().args(["capture-pane", "-p"]).output()
        {
            eprintln!("screen:\n{}", String::from_utf8_lossy(&output.stdout));
        }
        _ = self.build_command().arg("kill-server").output();
    }
}

fn run_tmux(tmux: &mut Command) -> String {
    let output = tmux.output().expect("tmux must be installed");
    assert!(output.status.success(), "{tmux:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
