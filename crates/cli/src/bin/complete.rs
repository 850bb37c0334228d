//! `kubectl_complete-taskaction`, which kubectl looks for on `PATH` to complete the plugin's arguments.

use std::{env, io, process::Command};

fn main() -> io::Result<()> {
    let plugin = env::current_exe()?.with_file_name("kubectl-taskaction");
    Command::new(plugin)
        .args(["complete", "--"])
        .args(env::args_os().skip(1))
        .status()
        .map(drop)
}
