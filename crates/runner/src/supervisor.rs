//! Runs one process at a time, and does what process 1 must: it passes signals on and reaps orphans.

use std::{
    io::{self, PipeReader, Read, Write},
    os::unix::{net::UnixStream, process::CommandExt},
    process::Command,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::{Errno, ioctl_fionread},
    process::{Pid, Signal, WaitOptions, kill_process_group, wait},
};
use signal_hook::iterator::{backend::SignalDelivery, exfiltrator::SignalOnly};

use crate::marked_lines::MarkedLines;

/// An image can name any of these as its stop signal.
const STOPPING: [Signal; 3] = [Signal::TERM, Signal::INT, Signal::QUIT];
const OTHERS: [Signal; 3] = [Signal::HUP, Signal::USR1, Signal::USR2];

pub enum End {
    /// A process that a signal ended has 128 and that signal's number, as in a shell.
    Exited(i32),
    TimedOut,
    NotStarted(io::Error),
    /// We were told to stop before it had ended, so its exit code means nothing.
    Interrupted,
}

/// One of an item's two outputs.
struct Stream {
    pipe: Option<PipeReader>,
    lines: MarkedLines<Box<dyn Write>>,
}

pub struct Supervisor {
    signals: SignalDelivery<UnixStream, SignalOnly>,
    streams: [Stream; 2],
    buffer: Vec<u8>,
    is_stopping: bool,
}

impl Supervisor {
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        let handled = STOPPING
            .into_iter()
            .chain(OTHERS)
            .chain([Signal::CHILD])
            .map(Signal::as_raw);
        let outputs: [Box<dyn Write>; 2] = [Box::new(io::stdout()), Box::new(io::stderr())];
        Ok(Self {
            signals: SignalDelivery::with_pipe(reader, writer, SignalOnly, handled)?,
            streams: outputs.map(|output| Stream {
                pipe: None,
                lines: MarkedLines::new(output),
            }),
            buffer: vec![0; 64 << 10],
            is_stopping: false,
        })
    }

    /// A process that outlasts `timeout` gets SIGTERM, and after `grace` SIGKILL.
    pub fn run(
        &mut self,
        mut command: Command,
        mark: &str,
        timeout: Option<Duration>,
        grace: Duration,
    ) -> io::Result<End> {
        self.pass_on_signals(None);
        if self.is_stopping {
            return Ok(End::Interrupted);
        }
        let [(out, to_out), (err, to_err)] = [io::pipe()?, io::pipe()?];
        let group = match command.stdout(to_out).stderr(to_err).process_group(0).spawn() {
            Ok(child) => Pid::from_child(&child),
            Err(error) => return Ok(End::NotStarted(error)),
        };
        // It holds our copies of the pipes' ends.
        drop(command);
        self.streams[0].pipe = Some(out);
        self.streams[1].pipe = Some(err);
        let mut deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let mut has_timed_out = false;
        let code = loop {
            self.await_event(mark, deadline)?;
            // An exit that is found before we have passed a signal on is the item's own.
            if let Some(code) = reap(Some(group)) {
                break code;
            }
            // That may take the signal of an exit with it.
            self.pass_on_signals(Some(group));
            if let Some(code) = reap(Some(group)) {
                break code;
            }
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                let _ = kill_process_group(group, if has_timed_out { Signal::KILL } else { Signal::TERM });
                deadline = Instant::now().checked_add(grace).filter(|_| !has_timed_out);
                has_timed_out = true;
            }
        };
        // What it has left behind ends with it, as in a container of its own.
        let _ = kill_process_group(group, Signal::KILL);
        self.pass_on_last_output(mark)?;
        Ok(match (self.is_stopping, has_timed_out) {
            (true, _) => End::Interrupted,
            (false, true) => End::TimedOut,
            (false, false) => End::Exited(code),
        })
    }

    /// It ends early if we are told to stop.
    pub fn pause(&mut self, length: Duration) -> io::Result<()> {
        let end = Instant::now().checked_add(length);
        while !self.is_stopping && end.is_none_or(|end| Instant::now() < end) {
            self.await_event("", end)?;
            self.pass_on_signals(None);
            reap(None);
        }
        Ok(())
    }

    /// Adds a line of our own to an item's log.
    pub fn say(&mut self, mark: &str, message: &str) -> io::Result<()> {
        self.streams[1]
            .lines
            .write(mark, format!("taskaction-runner: {message}\n").as_bytes())
    }

    /// Waits for a signal, some output or the deadline, and passes that output on.
    fn await_event(&mut self, mark: &str, deadline: Option<Instant>) -> io::Result<()> {
        let timeout =
            deadline.and_then(|it| Timespec::try_from(it.saturating_duration_since(Instant::now())).ok());
        let pipes = self.streams.iter().filter_map(|stream| stream.pipe.as_ref());
        let mut sources: Vec<_> = pipes.map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
        sources.push(PollFd::new(self.signals.get_read(), PollFlags::IN));
        match poll(&mut sources, timeout.as_ref()) {
            Err(Errno::INTR) => return Ok(()),
            polled => polled?,
        };
        let are_ready: Vec<_> = sources
            .iter()
            .map(|source| !source.revents().is_empty())
            .collect();
        let open = self.streams.iter_mut().filter(|stream| stream.pipe.is_some());
        for (stream, _) in open.zip(are_ready).filter(|(_, is_ready)| *is_ready) {
            stream.pass_on(mark, &mut self.buffer)?;
        }
        Ok(())
    }

    /// Only what the pipes have now, since a process that has left the item's group may keep them open for ever.
    fn pass_on_last_output(&mut self, mark: &str) -> io::Result<()> {
        for stream in &mut self.streams {
            let mut left = stream.pipe.as_ref().map_or(Ok(0), ioctl_fionread)?;
            while left > 0 && stream.pipe.is_some() {
                left = left.saturating_sub(stream.pass_on(mark, &mut self.buffer)? as u64);
            }
            stream.pipe = None;
            stream.lines.end_line()?;
        }
        Ok(())
    }

    fn pass_on_signals(&mut self, group: Option<Pid>) {
        let received = self.signals.pending().filter_map(Signal::from_named_raw);
        for signal in received.filter(|signal| *signal != Signal::CHILD) {
            self.is_stopping |= STOPPING.contains(&signal);
            if let Some(group) = group {
                let _ = kill_process_group(group, signal);
            }
        }
    }
}

impl Stream {
    fn pass_on(&mut self, mark: &str, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.pipe.as_mut().map_or(Ok(0), |pipe| pipe.read(buffer))?;
        if length == 0 {
            self.pipe = None;
        } else {
            self.lines.write(mark, &buffer[..length])?;
        }
        Ok(length)
    }
}

/// Reaps every process that has ended, and returns the exit code of `awaited` if it is among them.
fn reap(awaited: Option<Pid>) -> Option<i32> {
    let mut code = None;
    while let Ok(Some((process, status))) = wait(WaitOptions::NOHANG) {
        if Some(process) == awaited {
            code = status
                .exit_status()
                .or(status.terminating_signal().map(|signal| 128 + signal));
        }
    }
    code
}
