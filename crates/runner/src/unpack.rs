//! Writes the files that its environment carries into a volume.

use std::{collections::BTreeMap, ffi::OsString, fs, io, os::unix::fs::PermissionsExt, path::Path};

use taskaction_items::{FILES_VARIABLE, join_pieces};

use crate::Error;

/// Each is named by its number, and the Pod mounts it where it belongs.
pub fn into(folder: &Path, mut variables: BTreeMap<OsString, OsString>) -> Result<(), Error> {
    let files: Vec<(u32, String)> = serde_json::from_str(&join_pieces(FILES_VARIABLE, &mut variables))
        .map_err(|error| Error::Variables(FILES_VARIABLE, error))?;
    let write = |(number, (mode, content)): (usize, &(u32, String))| {
        let path = folder.join(number.to_string());
        fs::write(
            &path,
            data_encoding::BASE64
                .decode(content.as_bytes())
                .map_err(io::Error::other)?,
        )?;
        fs::set_permissions(path, PermissionsExt::from_mode(mode & 0o777))
    };
    files
        .iter()
        .enumerate()
        .try_for_each(write)
        .map_err(|error| Error::System("write a file", error))
}
