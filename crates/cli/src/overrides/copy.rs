//! Puts local files into a task. They travel in the spec, so they reach any target and need no further permission.

use std::{fs, io::Read, os::unix::fs::PermissionsExt, path::Path};

use serde_json::{Value, json};
use taskaction_items::{FILES_VARIABLE, RUNNER_PROGRAM, in_pieces};

use super::{mount, push, unused_name};
use crate::Error;

/// Each Pod holds them too, a third larger, and so does each child of an array.
const MOST_BYTES: usize = 256 << 10;
const MOST_ENTRIES: usize = 200;
/// Tools leave these beside a script, and no task needs them.
const CLUTTER: [&str; 4] = [".git", "__pycache__", ".DS_Store", ".ipynb_checkpoints"];
const FOLDER: &str = "/files";

#[derive(Default)]
pub struct Files {
    /// The path in the container, the mode and the content.
    all: Vec<(String, u32, Vec<u8>)>,
    entries: usize,
}

impl Files {
    pub fn read(copies: &[(String, String)]) -> Result<Self, Error> {
        let mut files = Self::default();
        for (local, path) in copies {
            let before = files.all.len();
            let name = Path::new(local)
                .file_name()
                .filter(|_| path.ends_with('/') && Path::new(local).is_file());
            let path = format!("{path}{}", name.unwrap_or_default().to_string_lossy());
            files
                .add(Path::new(local), path.trim_end_matches('/'))
                .map_err(|why| Error::Input(format!("--copy {local}: {why}")))?;
            if files.all.len() == before {
                return Err(Error::Input(format!("--copy {local}: it holds no file")));
            }
        }
        Ok(files)
    }

    /// It follows links. The limit on entries ends a loop of them.
    fn add(&mut self, local: &Path, path: &str) -> Result<(), String> {
        let explain = |error: std::io::Error| format!("{}: {error}", local.display());
        let metadata = fs::metadata(local).map_err(explain)?;
        self.entries += 1;
        let room = MOST_BYTES.checked_sub(self.all.iter().map(|(.., content)| content.len()).sum());
        if self.entries > MOST_ENTRIES
            || room.is_none_or(|room| metadata.is_file() && metadata.len() > room as u64)
        {
            return Err(format!(
                "the limit is {MOST_ENTRIES} files and {} KiB in all; build more than that into the image, or mount it with --volume",
                MOST_BYTES >> 10
            ));
        }
        if metadata.is_file() {
            let mut content = Vec::new();
            fs::File::open(local)
                .and_then(|file| file.take(MOST_BYTES as u64).read_to_end(&mut content))
                .map_err(explain)?;
            self.all
                .push((path.to_owned(), metadata.permissions().mode() & 0o777, content));
            return Ok(());
        }
        let entries = fs::read_dir(local)
            .and_then(|all| all.take(2 * MOST_ENTRIES).map(|it| Ok(it?.file_name())).collect());
        let mut names: Vec<_> = entries.map_err(explain)?;
        names.sort();
        for name in names.iter().filter(|name| CLUTTER.iter().all(|it| name != it)) {
            let text = name
                .to_str()
                .ok_or(format!("the name {} is not UTF-8", name.display()))?;
            self.add(&local.join(name), &format!("{path}/{text}"))?;
        }
        Ok(())
    }

    /// Each file is mounted by itself, so what the image has beside it stays visible.
    pub fn install(&self, pod: &mut Value, main: &mut Value) {
        if self.all.is_empty() {
            return;
        }
        let name = unused_name(pod, "taskaction-files");
        for (number, (path, ..)) in self.all.iter().enumerate() {
            mount(
                main,
                json!({"name": name, "mountPath": path, "subPath": number.to_string()}),
            );
        }
        let encoded: Vec<_> = self
            .all
            .iter()
            .map(|(_, mode, content)| (mode, data_encoding::BASE64.encode(content)))
            .collect();
        let env = in_pieces(FILES_VARIABLE, &encoded)
            .into_iter()
            .map(|(name, value)| json!({"name": name, "value": value}));
        // With the task's own settings it passes the same policies, and the task's user owns the files.
        let mut unpacker = json!({
            "name": name,
            "command": [RUNNER_PROGRAM, "unpack", FOLDER],
            "env": env.collect::<Vec<_>>(),
            "volumeMounts": [{"name": name, "mountPath": FOLDER}],
        });
        for field in ["securityContext", "resources"]
            .into_iter()
            .filter(|field| !main[field].is_null())
        {
            unpacker[field] = main[field].clone();
        }
        push(&mut pod["initContainers"], unpacker);
        push(&mut pod["volumes"], json!({"name": name, "emptyDir": {}}));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_taken_without_its_clutter_and_too_much_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        fs::create_dir_all(at("app/.git")).unwrap();
        fs::create_dir_all(at("empty")).unwrap();
        fs::create_dir_all(at("loop")).unwrap();
        std::os::unix::fs::symlink(".", at("loop/again")).unwrap();
        for (name, size) in [("app/a b.py", 1), ("app/.git/HEAD", 1), ("large", MOST_BYTES + 1)] {
            fs::write(at(name), vec![0; size]).unwrap();
        }
        for (local, path, expected) in [
            ("app", "/src/", "/src/a b.py"),
            ("app/a b.py", "/src/", "/src/a b.py"),
            ("app/a b.py", "/run.py", "/run.py"),
            ("large", "/data", "the limit is 200 files and 256 KiB"),
            ("empty", "/data", "holds no file"),
            ("loop", "/data", "symbolic links"),
            ("absent", "/data", "No such file"),
        ] {
            match Files::read(&[(at(local).display().to_string(), path.to_owned())]) {
                Ok(files) => assert_eq!(files.all.iter().map(|it| &it.0).collect::<Vec<_>>(), [expected]),
                Err(why) => assert!(why.to_string().contains(expected), "{why}"),
            }
        }
    }
}
