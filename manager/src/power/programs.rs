//! The drivers that run a program: ipmitool, and the operator's own script. No shell is involved.

use std::path::PathBuf;
use std::process::Stdio;

use serde::Deserialize;
use tokio::process::Command;

use super::{CALL_TIMEOUT, PowerError};

/// The program's standard output, if it succeeds in time.
async fn run(command: &mut Command) -> Result<String, PowerError> {
    let program = command.as_std().get_program().to_string_lossy().into_owned();
    let output = tokio::time::timeout(
        CALL_TIMEOUT,
        command.stdin(Stdio::null()).kill_on_drop(true).output(),
    )
    .await;
    let output = output.map_err(|_| PowerError(format!("{program} did not finish")))?;
    let output = output.map_err(|error| PowerError(format!("cannot run {program}: {error}")))?;
    if !output.status.success() {
        let errors = String::from_utf8_lossy(&output.stderr);
        return Err(PowerError(format!(
            "{program} failed ({}): {:.200}",
            output.status,
            errors.lines().last().unwrap_or_default()
        )));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Reads output that ends in `on` or `off`.
fn state(output: &str) -> Result<bool, PowerError> {
    match output.split_whitespace().last().map(str::to_lowercase).as_deref() {
        Some("on") => Ok(true),
        Some("off") => Ok(false),
        _ => Err(PowerError::new("its answer does not end in `on` or `off`")),
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ipmi {
    address: String,
    port: Option<u16>,
    user: String,
    /// ipmitool reads it itself, so the password is never an argument.
    pub(super) password_file: PathBuf,
    /// ipmitool finds one if this is not set, which takes some BMCs 10 s.
    cipher_suite: Option<u8>,
}

impl Ipmi {
    /// ipmitool would carry on with no password if it could not read the file.
    pub(super) fn check(&self) -> Result<(), PowerError> {
        std::fs::File::open(&self.password_file)
            .map(drop)
            .map_err(|error| PowerError(format!("{}: {error}", self.password_file.display())))
    }

    async fn call(&self, words: &[&str]) -> Result<String, PowerError> {
        let mut command = Command::new("ipmitool");
        command
            .args(["-I", "lanplus", "-H", &self.address, "-U", &self.user, "-f"])
            .arg(&self.password_file);
        command.args(self.port.into_iter().flat_map(|port| ["-p".into(), port.to_string()]));
        command
            .args(self.cipher_suite.into_iter().flat_map(|suite| ["-C".into(), suite.to_string()]));
        run(command.args(words)).await
    }

    pub(super) async fn is_on(&self) -> Result<bool, PowerError> {
        state(&self.call(&["chassis", "power", "status"]).await?)
    }

    pub(super) async fn turn_on(&self) -> Result<(), PowerError> {
        self.call(&["chassis", "power", "on"]).await.map(drop)
    }

    pub(super) async fn watts(&self) -> Option<f64> {
        let reading = self.call(&["dcmi", "power", "reading"]).await.ok()?;
        reading
            .split_once("Instantaneous power reading:")?
            .1
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Script {
    /// A program and its arguments.
    on: Vec<String>,
    /// Likewise. It prints `on` or `off`.
    status: Option<Vec<String>>,
}

async fn run_words(words: &[String]) -> Result<String, PowerError> {
    let (program, arguments) =
        words.split_first().ok_or_else(|| PowerError::new("a command is empty"))?;
    run(Command::new(program).args(arguments)).await
}

impl Script {
    pub(super) fn check(&self) -> Result<(), PowerError> {
        let has_empty = self.status.iter().chain([&self.on]).any(Vec::is_empty);
        if has_empty { Err(PowerError::new("a command is empty")) } else { Ok(()) }
    }

    pub(super) async fn is_on(&self) -> Result<Option<bool>, PowerError> {
        let Some(status) = &self.status else { return Ok(None) };
        state(&run_words(status).await?).map(Some)
    }

    pub(super) async fn turn_on(&self) -> Result<(), PowerError> {
        run_words(&self.on).await.map(drop)
    }
}
