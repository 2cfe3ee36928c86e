//! Child processes and scratch folders that cannot outlive this process.
//!
//! Destructors do not run on Ctrl-C or SIGKILL, nor for statics. So a small shell, the janitor,
//! keeps the ids of our children and reads from a pipe that closes when we end, however we end.

use std::fs::{self, File};
use std::io::{self, PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::TempDir;

const SHELL: &str = "/bin/sh";

const JANITOR_SCRIPT: &str = r#"
trap '' HUP INT TERM
children=
while read -r event id; do
  if [ "$event" = started ]; then children="$children $id"; continue; fi
  others=
  for child in $children; do [ "$child" = "$id" ] || others="$others $child"; done
  children=$others
done
for child in $children; do kill -s KILL -- "-$child"; done
rm -rf "$1"
# A dying child may have made one more file.
sleep 1
rm -rf "$1"
"#;

/// A child reports itself while it holds the pipe open, so none starts unknown to the janitor.
const CHILD_SCRIPT: &str = r#"echo "started $$" >&0 && exec "$@" </dev/null"#;

struct Janitor {
    pipe: PipeWriter,
    folder: PathBuf,
    _shell: Child,
}

impl Janitor {
    fn get() -> Result<&'static Self> {
        static JANITOR: LazyLock<io::Result<Janitor>> = LazyLock::new(Janitor::start);
        JANITOR
            .as_ref()
            .map_err(|error| anyhow!("cannot start the lab's janitor: {error}"))
    }

    fn start() -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix("mcs-lab-").tempdir()?;
        let (reader, pipe) = io::pipe()?;
        let shell = Command::new(SHELL)
            .args(["-c", JANITOR_SCRIPT, "lab-janitor"])
            .arg(folder.path())
            .stdin(reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Self {
            pipe,
            folder: folder.keep(),
            _shell: shell,
        })
    }
}

/// A private folder that goes when it is dropped, or else when this process ends.
pub fn scratch_folder(purpose: &str) -> Result<TempDir> {
    Ok(tempfile::Builder::new()
        .prefix(&format!("{purpose}-"))
        .tempdir_in(&Janitor::get()?.folder)?)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Term,
    Kill,
    Stop,
    Cont,
}

/// What a process has used so far.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub resident_mib: f64,
    pub peak_resident_mib: f64,
    pub cpu: Duration,
}

/// A child in a process group of its own. Dropping it kills the group.
pub struct Process {
    child: Child,
    status: Option<ExitStatus>,
}

impl Process {
    /// Starts `command` with exactly the environment set on it, and appends its output to `log`.
    pub fn spawn(command: &Command, log: &Path) -> Result<Self> {
        let log = File::options().create(true).append(true).open(log)?;
        Self::spawn_with_output(command, log.try_clone()?, log)
    }

    fn spawn_with_output(command: &Command, stdout: File, stderr: File) -> Result<Self> {
        let mut shell = Command::new(SHELL);
        shell
            .args(["-c", CHILD_SCRIPT, "lab"])
            .arg(command.get_program())
            .args(command.get_args())
            .env_clear()
            .envs(
                command
                    .get_envs()
                    .filter_map(|(name, value)| Some((name, value?))),
            )
            .stdin(Janitor::get()?.pipe.try_clone()?)
            .stdout(stdout)
            .stderr(stderr)
            .process_group(0);
        if let Some(folder) = command.get_current_dir() {
            shell.current_dir(folder);
        }
        let child = shell
            .spawn()
            .with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self {
            child,
            status: None,
        })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// How it ended, or `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        if self.status.is_none()
            && let Ok(Some(status)) = self.child.try_wait()
        {
            self.note_end(status);
        }
        self.status
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once it has been waited for, its id may belong to somebody else.
        ensure!(
            self.exit_status().is_none(),
            "process {} has already ended",
            self.id()
        );
        let name = match signal {
            Signal::Term => "TERM",
            Signal::Kill => "KILL",
            Signal::Stop => "STOP",
            Signal::Cont => "CONT",
        };
        let status = Command::new(SHELL)
            .args([
                "-c",
                r#"kill -s "$1" -- "-$2""#,
                "lab",
                name,
                &self.id().to_string(),
            ])
            .status()?;
        ensure!(
            status.success(),
            "cannot send SIG{name} to process {}",
            self.id()
        );
        Ok(())
    }

    /// Kills it, if it still runs, and waits for its end.
    pub fn kill(&mut self) {
        if self.exit_status().is_some() {
            return;
        }
        if self.signal(Signal::Kill).is_err() {
            let _ = self.child.kill();
        }
        if let Ok(status) = self.child.wait() {
            self.note_end(status);
        }
    }

    pub async fn await_exit(&mut self, patience: Duration) -> Result<ExitStatus> {
        let exit = async {
            loop {
                if let Some(status) = self.exit_status() {
                    return status;
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(patience, exit)
            .await
            .map_err(|_| anyhow!("the process still runs after {patience:?}"))
    }

    /// Reads `/proc`, so it needs Linux and a process that still runs.
    pub fn usage(&self) -> Result<Usage> {
        const MILLISECONDS_PER_TICK: u64 = 10;
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()))
            .context("the process has ended")?;
        let mebibytes = |field: &str| -> Result<f64> {
            let line = status
                .lines()
                .find_map(|line| line.strip_prefix(field))
                .context("the process has ended")?;
            Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
        };
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id()))?;
        let after_name = stat.rsplit(')').next().unwrap_or_default();
        let user_and_system = after_name.split_whitespace().skip(11).take(2);
        let ticks: u64 = user_and_system
            .map(str::parse::<u64>)
            .sum::<Result<_, _>>()?;
        Ok(Usage {
            resident_mib: mebibytes("VmRSS:")?,
            peak_resident_mib: mebibytes("VmHWM:")?,
            cpu: Duration::from_millis(ticks * MILLISECONDS_PER_TICK),
        })
    }

    fn note_end(&mut self, status: ExitStatus) {
        self.status = Some(status);
        if let Ok(janitor) = Janitor::get() {
            // One write, so that lines from several threads do not mix.
            let _ = (&janitor.pipe).write_all(format!("ended {}\n", self.id()).as_bytes());
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// What a command printed, and how it ended.
#[derive(Clone, Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Its standard output, or an error with all that it printed.
    pub fn success(self) -> Result<String> {
        ensure!(
            self.status.success(),
            "the command failed ({}):\n{}",
            self.status,
            self.text()
        );
        Ok(self.stdout)
    }

    /// Both streams, one after the other.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    pub fn json(&self) -> Result<serde_json::Value> {
        serde_json::from_str(&self.stdout).with_context(|| format!("not JSON:\n{}", self.text()))
    }
}

/// Runs `command` to its end, with exactly the environment set on it.
pub async fn run(command: &Command, patience: Duration) -> Result<Output> {
    let folder = scratch_folder("output")?;
    let (stdout, stderr) = (folder.path().join("stdout"), folder.path().join("stderr"));
    let mut process =
        Process::spawn_with_output(command, File::create(&stdout)?, File::create(&stderr)?)?;
    let status = process.await_exit(patience).await.with_context(|| {
        format!(
            "{} did not finish:\n{}",
            command.get_program().display(),
            last_lines(&stderr, 30)
        )
    })?;
    Ok(Output {
        status,
        stdout: read_text(&stdout),
        stderr: read_text(&stderr),
    })
}

pub(crate) fn read_text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// The end of a log, for a failure's message.
pub fn last_lines(log: &Path, count: usize) -> String {
    let text = read_text(log);
    let lines: Vec<&str> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}
