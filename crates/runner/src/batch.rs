//! Runs the items in turn, with their retries, and keeps the termination message up to date.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs::File,
    io,
    os::unix::fs::FileExt,
    process::Command,
    time::Duration,
};

use taskaction_items::{
    ATTEMPT_VARIABLE, BATCH_VARIABLE, Batch, INDEX_VARIABLE, INSTRUCTIONS_VARIABLE, Instructions,
    ItemFailure, Progress, join_pieces, line_mark,
};

use crate::{
    Error,
    expand::expand,
    supervisor::{End, Supervisor},
};

/// The exit code after SIGKILL, which is how the kernel ends a process that is out of memory.
const KILLED: u8 = 137;
const STOPPED: u8 = 143;
/// The most that one more item can add to the message.
const ROOM_FOR_AN_ITEM: usize = 80;
const PAUSE_BEFORE_RELAUNCH: Duration = Duration::from_secs(1);

type Environment = BTreeMap<OsString, OsString>;

struct Runner {
    batch: Batch,
    instructions: Instructions,
    environment: Environment,
    /// The variables that are meant for the runner alone.
    hidden: Vec<OsString>,
    supervisor: Supervisor,
    progress: Progress,
    progress_file: File,
    message_length: usize,
}

/// Returns the runner's exit code. It is 0 also if items have failed, or if the message has no room for more of them.
pub fn run(mut environment: Environment) -> Result<u8, Error> {
    let mut hidden: Vec<_> = environment.keys().cloned().collect();
    let batch = serde_json::from_str(&join_pieces(BATCH_VARIABLE, &mut environment))
        .map_err(|error| Error::Variables(BATCH_VARIABLE, error))?;
    let instructions: Instructions =
        serde_json::from_str(&join_pieces(INSTRUCTIONS_VARIABLE, &mut environment))
            .map_err(|error| Error::Variables(INSTRUCTIONS_VARIABLE, error))?;
    hidden.retain(|name| !environment.contains_key(name));
    let mut runner = Runner {
        supervisor: Supervisor::new().map_err(|error| Error::System("listen for signals", error))?,
        progress_file: File::create(&instructions.progress_file)
            .map_err(|error| Error::System("open the termination message", error))?,
        progress: Progress {
            first: instructions.next,
            next: instructions.next,
            attempt: instructions.attempt,
            failed: Vec::new(),
        },
        message_length: 0,
        batch,
        instructions,
        environment,
        hidden,
    };
    runner.run_all().map_err(|error| Error::System("go on", error))
}

impl Runner {
    fn run_all(&mut self) -> io::Result<u8> {
        self.save_progress()?;
        while let Some(index) = self.batch.indexes.first_from(self.progress.next)
            && self.message_length + ROOM_FOR_AN_ITEM <= Progress::LIMIT
        {
            if let Some(code) = self.run_item(index)? {
                return Ok(code);
            }
            self.progress.next = index + 1;
            self.progress.attempt = 1;
            self.save_progress()?;
        }
        Ok(0)
    }

    /// Returns an exit code if the Pod must end with the item unfinished.
    fn run_item(&mut self, index: u32) -> io::Result<Option<u8>> {
        let mark = line_mark(index);
        let mut relaunches = 0;
        loop {
            let command = self.command(index);
            let rules = &self.instructions;
            let (failure, what) = match self.supervisor.run(command, &mark, rules.timeout, rules.grace)? {
                End::Exited(0) => return Ok(None),
                End::Interrupted => return Ok(Some(STOPPED)),
                // Only the kubelet can tell whether that was for its memory, and only a new Pod can have more.
                End::Exited(code) if code == i32::from(KILLED) => return Ok(Some(KILLED)),
                End::Exited(code)
                    if rules.ignored_codes.contains(&code) && relaunches < rules.max_relaunches =>
                {
                    relaunches += 1;
                    self.supervisor.pause(PAUSE_BEFORE_RELAUNCH)?;
                    continue;
                }
                End::Exited(code) => (ItemFailure::Exit(code), format!("exited with code {code}")),
                End::TimedOut => (ItemFailure::Timeout, "reached its timeout".to_owned()),
                End::NotStarted(error) => (
                    ItemFailure::Start,
                    format!("could not start its command: {error}"),
                ),
            };
            let attempt = self.progress.attempt;
            self.supervisor.say(&mark, &format!("attempt {attempt} {what}"))?;
            let has_rule = |code| rules.final_codes.contains(&code) || rules.ignored_codes.contains(&code);
            if attempt > rules.retries || matches!(failure, ItemFailure::Exit(code) if has_rule(code)) {
                self.progress.note_failure(index, failure);
                return Ok(None);
            }
            let pause = rules.pauses.iter().take(attempt as usize).next_back().copied();
            self.progress.attempt += 1;
            self.save_progress()?;
            self.supervisor.pause(pause.unwrap_or_default())?;
        }
    }

    fn command(&self, index: u32) -> Command {
        let numbers = [(INDEX_VARIABLE, index), (ATTEMPT_VARIABLE, self.progress.attempt)];
        let of_the_item = self.batch.items.variables(index).into_iter();
        let mut own: BTreeMap<String, OsString> = of_the_item
            .map(|(name, value)| (name, value.to_string().into()))
            .chain(numbers.map(|(name, number)| (name.to_owned(), number.to_string().into())))
            .collect();
        let expanded = |text: &str, own: &BTreeMap<String, OsString>| {
            expand(text, |name| {
                own.get(name)
                    .or(self.environment.get(OsStr::new(name)))
                    .map(OsString::as_os_str)
            })
        };
        for (name, text) in &self.instructions.env {
            let value = expanded(text, &own);
            own.entry(name.clone()).or_insert(value);
        }
        let mut words = self.instructions.command.iter().map(|word| expanded(word, &own));
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).envs(&own);
        // Clearing the whole environment would make the standard library use a slower way to start a process.
        for name in &self.hidden {
            command.env_remove(name);
        }
        command
    }

    /// One write that covers the last, so that a kill at any moment leaves a whole message.
    fn save_progress(&mut self) -> io::Result<()> {
        let message = format!("{:1$}", self.progress.to_message(), self.message_length);
        self.message_length = message.len();
        self.progress_file.write_all_at(message.as_bytes(), 0)
    }
}
