//! Shows how far an array has come: as a bar on a terminal, and elsewhere as a line now and then.

use std::{
    io::{self, IsTerminal},
    time::{Duration, Instant},
};

use kube::ResourceExt;
use taskaction_api::{ArrayStatus, TaskAction, duration};

use crate::output;

const LINE_INTERVAL: Duration = Duration::from_secs(10);
const BAR_WIDTH: u64 = 16;

#[derive(Default)]
pub struct Progress {
    /// When it was first seen, and how many items had ended by then.
    first: Option<(Instant, u32)>,
    last_line_at: Option<Instant>,
    wait: Option<String>,
    has_bar: bool,
}

impl Progress {
    pub fn show(&mut self, array: &TaskAction) {
        let Some(status) = array
            .status
            .as_ref()
            .filter(|status| !status.conditions.is_empty())
        else {
            return;
        };
        let name = array.name_any();
        let wait = status.waiting.as_ref().map(|waiting| waiting.cause.clone());
        if status.is_final() || (wait.is_some() && wait != self.wait) {
            self.clear();
            output::note(&format!("{name}: {}: {}", status.reason(), status.message()));
        }
        self.wait = wait;
        let Some(items) = status.array.as_ref().filter(|_| !status.is_final()) else {
            return;
        };
        let ended = items.succeeded + items.failed;
        let (since, ended_before) = *self.first.get_or_insert((Instant::now(), ended));
        let counts = counts(items, ended.saturating_sub(ended_before), since.elapsed());
        if io::stderr().is_terminal() {
            self.has_bar = true;
            output::redraw(&format!("[{}] {counts}", bar(ended, items.total)));
        } else if self
            .last_line_at
            .is_none_or(|time| time.elapsed() >= LINE_INTERVAL)
        {
            self.last_line_at = Some(Instant::now());
            output::note(&format!("{name}: {counts}"));
        }
    }

    fn clear(&mut self) {
        if std::mem::take(&mut self.has_bar) {
            output::redraw("");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}

fn bar(ended: u32, total: u32) -> String {
    let filled = u64::from(ended) * BAR_WIDTH / u64::from(total.max(1));
    (0..BAR_WIDTH)
        .map(|cell| if cell < filled { '#' } else { '-' })
        .collect()
}

/// The rate is that of the `recent` items, which have ended within `elapsed`.
fn counts(items: &ArrayStatus, recent: u32, elapsed: Duration) -> String {
    let ended = items.succeeded + items.failed;
    let counts = format!(
        "{ended}/{}, {} failed, {} running",
        items.total, items.failed, items.running
    );
    let rate = f64::from(recent) / elapsed.as_secs_f64();
    let Ok(left) = Duration::try_from_secs_f64((f64::from(items.total.saturating_sub(ended)) / rate).ceil())
    else {
        return counts;
    };
    let rate = if rate < 1.0 {
        format!("{:.1}/h", rate * 3600.0)
    } else {
        format!("{rate:.0}/s")
    };
    format!("{counts}, {rate}, {} left", duration::format(left))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_a_rate_only_once_it_has_one() {
        let items = ArrayStatus {
            total: 100,
            succeeded: 24,
            failed: 1,
            running: 5,
            ..ArrayStatus::default()
        };
        let ten = Duration::from_secs(10);
        assert_eq!(counts(&items, 0, ten), "25/100, 1 failed, 5 running");
        assert_eq!(
            counts(&items, 20, ten),
            "25/100, 1 failed, 5 running, 2/s, 38s left"
        );
        assert_eq!(bar(25, 100), "####------------");
    }
}
